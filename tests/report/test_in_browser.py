"""The report in real Chromium and Firefox, where text has its true size."""

import re

import pytest

import foldwise
from foldwise.report.page import render_report
from foldwise.report.plots import draw_plots
from tests.report.firefox import running_firefox
from tests.report.test_new_columns import orders

pytestmark = pytest.mark.browser

# A small phone, the narrowest two-column layout, a desktop, and A4 within its margins.
VIEWS = [("screen", 340), ("screen", 730), ("screen", 1280), ("print", 688)]
SMALLEST_TEXT = 9.5
FAULTS = """smallest => {
    const faults = [];
    document.querySelectorAll("details").forEach(details => details.open = true);
    if (document.documentElement.scrollWidth > innerWidth) faults.push("the page scrolls sideways");
    const box = element => element.getBoundingClientRect();
    const within = (a, b) =>
        a.left >= b.left - 1 && a.right <= b.right + 1 && a.top >= b.top - 1 && a.bottom <= b.bottom + 1;
    for (const element of document.querySelectorAll(".card :is(td, th, p, pre, li, dd, h3, svg)")) {
        const spills = element.tagName != "svg" && element.scrollWidth > element.clientWidth + 1;
        if (box(element).width && (spills || !within(box(element), box(element.closest(".card")))))
            faults.push(`spills: ${element.textContent.slice(0, 60)}`);
    }
    for (const svg of document.querySelectorAll("svg")) {
        if (matchMedia("print").matches && svg.closest(".term")) continue;  // Those are left off the paper.
        const name = svg.getAttribute("aria-label"), texts = [...svg.querySelectorAll("text")];
        const size = svg.getAttribute("font-size") * box(svg).width / svg.getAttribute("width");
        if (size < smallest) faults.push(`${name}: text of ${size}px`);
        // Firefox pads the client rectangle of SVG text, so each is placed from its own box instead.
        const boxes = texts.map(text => {
            const {x, y, width, height} = text.getBBox(), place = text.getScreenCTM();
            const [a, b] = [[x, y], [x + width, y + height]]
                .map(corner => new DOMPoint(...corner).matrixTransform(place));
            return new DOMRect(a.x, a.y, b.x - a.x, b.y - a.y);
        });
        boxes.forEach((a, i) => {
            if (!within(a, box(svg))) faults.push(`${name}: cut off: ${texts[i].textContent}`);
            boxes.slice(0, i).forEach((b, j) => {
                const across = Math.min(a.right, b.right) - Math.max(a.left, b.left);
                const down = Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top);
                if (across > 0.5 && down > 2)
                    faults.push(`${name}: ${texts[i].textContent} covers ${texts[j].textContent}`);
            });
        });
    }
    return faults;
}"""
# Whether the threshold of a rule stands to the right of the name, in each plot and cell that has one.
IN_ORDER = """() => [...document.querySelectorAll("text, td")].map(each => each.firstChild)
    .filter(node => /^שטח \\S+ <= \\d/.test(node?.data))
    .map(node => [0, node.data.indexOf("<=") + 3].map(at => {
        const range = new Range();
        range.setStart(node, at);
        range.setEnd(node, at + 1);
        return range.getBoundingClientRect().left;
    }))
    .map(([name, threshold]) => name < threshold)"""


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    with running_firefox(tmp_path_factory.mktemp("firefox")) as running:
        yield running


@pytest.fixture
def tab(browser):
    page = browser.new_page()
    page.complaints, page.requests_made = [], []
    page.on("console", lambda message: page.complaints.append(message.text))
    page.on("pageerror", lambda error: page.complaints.append(str(error)))
    page.on("request", lambda request: page.requests_made.append(request.url))
    yield page
    page.close()


def show(tab, folder, page):
    (file := folder / "report.html").write_text(page, encoding="utf-8")
    tab.goto(file.as_uri())
    return file.as_uri()


def test_it_opens_quietly_and_nothing_overlaps_or_is_cut_off(tab, tmp_path, result):
    address = show(tab, tmp_path, render_report(result, draw_plots(result)))

    for media, width in VIEWS:
        tab.emulate_media(media=media)
        tab.set_viewport_size({"width": width, "height": 800})
        assert tab.evaluate(FAULTS, SMALLEST_TEXT) == [], (media, width)
    assert tab.complaints == []
    assert tab.requests_made == [address]


def test_nothing_overlaps_in_the_plots_of_dates_codes_text_and_places(tab, tmp_path):
    result = foldwise.evaluate(orders(2_000), target="y", model="additive", folds=2)
    test_it_opens_quietly_and_nothing_overlaps_or_is_cut_off(tab, tmp_path, result)


def test_the_search_for_faults_finds_planted_ones(tab, tmp_path, case):
    page = render_report(case("200 terms"), draw_plots(case("200 terms")))
    show(
        tab, tmp_path, page.replace("</style>", "svg text { font-size: 30px } td { min-width: 40em }</style>")
    )

    faults = " ".join(tab.evaluate(FAULTS, SMALLEST_TEXT))

    assert all(kind in faults for kind in ("sideways", "spills", "cut off", "covers"))


def test_folded_rows_are_printed(tab, tmp_path, case):
    show(tab, tmp_path, render_report(case("200 terms"), []))
    visible = (
        "[...document.querySelectorAll('td[data-label=Term]')].filter(td => td.checkVisibility()).length"
    )

    on_screen = tab.evaluate(visible)
    tab.emulate_media(media="print")

    assert (on_screen, tab.evaluate(visible)) == (20, 201)


def test_in_firefox_too_nothing_overlaps_or_is_cut_off(firefox, tmp_path, result):
    show(firefox, tmp_path, render_report(result, draw_plots(result)))

    for width in (width for media, width in VIEWS if media == "screen"):
        firefox.set_width(width)
        assert firefox.evaluate(FAULTS, SMALLEST_TEXT) == [], width


def test_firefox_prints_folded_rows(firefox, tmp_path, case):
    def sheets(page):
        show(firefox, tmp_path, page)
        return firefox.printed_pages()

    page = render_report(case("200 terms"), [])
    without_the_rule = re.sub("details::details-content", "nothing", page)

    assert sheets(without_the_rule) < sheets(page) == sheets(page.replace("<details", "<details open"))


def test_a_name_written_from_the_right_leaves_a_rule_in_order(tab, firefox, tmp_path, case):
    page = render_report(case("right to left"), draw_plots(case("right to left")))

    for each in (tab, firefox):
        show(each, tmp_path, page)
        assert {*each.evaluate(IN_ORDER)} == {True}
        show(each, tmp_path, page.replace("\u200e", ""))
        assert False in each.evaluate(IN_ORDER)


def test_a_notebook_and_the_report_keep_their_own_styles(tab, tmp_path, case):
    notebook = "<!DOCTYPE html><style>h1 { color: rgb(255, 0, 0) }</style><h1>Notebook</h1>"
    show(tab, tmp_path, f'{notebook}<meta charset="utf-8">{case("hostile")._repr_html_()}')
    frame = tab.frame_locator("iframe")

    frame.locator("nav").get_by_text("outliers").click()

    assert frame.locator("h1").inner_text() == "table_price"
    assert frame.locator(":target").get_attribute("id") == "check-outliers"
    assert frame.locator("h1").evaluate("h1 => getComputedStyle(h1).color") != "rgb(255, 0, 0)"
    assert tab.evaluate("getComputedStyle(document.body).margin") == "8px"
