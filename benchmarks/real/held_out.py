"""Problems that no rule was set on. Measure them to report a figure, and never to choose a limit.

They are model-labelled, from their documentation and columns alone. A column is dropped where it restates
the target, is known only afterwards, or merely names the row.
"""

from typing import Any

from benchmarks.real.problems import Problem


def _sound(dataset: str, target: str | None = None, drop: str = "", **keys: Any) -> Problem:
    name = f"{dataset.partition('/')[2]}.{target or keys['model']}"
    return Problem(name, dataset, ({"target": target} if target else {}) | keys, tuple(drop.split()))


def _leak(dataset: str, target: str, why: str, drop: str = "", **keys: Any) -> Problem:
    name = f"{dataset.partition('/')[2]}.{target}.leakage"
    return Problem(name, dataset, {"target": target} | keys, tuple(drop.split()), None, "leakage", why)


KIELMC_REPEATS = "lprice lrprice year agesq lintst lintstsq ldist larea lland y81ldist y81nrinc"

HELD_OUT = [
    # Small tables, of 30 to 100 rows
    _sound("datasets/attitude", "rating", model="ols"),
    _sound("datasets/trees", "Volume", model="ols"),
    _sound("carData/Duncan", "prestige", model="huber"),
    _sound("MASS/whiteside", "Gas"),
    _sound("mosaicData/RailTrail", "volume", "avgtemp dayType fall"),
    _sound("openintro/duke_forest", "price", "address url type hoa heating parking"),
    # Amounts
    _sound("MASS/cats", "Hwt"),
    _sound("MASS/cpus", "perf", "name estperf"),
    _sound("AER/MASchools", "score4", "district municipality score8", model="lasso"),
    _sound("ggplot2/mpg", "hwy", "cty model"),
    _sound("wooldridge/kielmc", "rprice", f"price {KIELMC_REPEATS}"),
    _sound("AER/CPS1985", "wage", "age", model="ols", params={"target_transform": "log"}),
    _sound("AER/PhDPublications", "articles"),
    _sound("openintro/ncbirths", "weight", "lowbirthweight"),
    _sound("openintro/babies", "bwt", "case", model="quantile"),
    _sound("mosaicData/SaratogaHouses", "price"),
    _sound("wooldridge/gpa2", "colgpa", "hsizesq", model="elastic_net"),
    _sound("AER/GSS7402", "kids", "agefirstbirth"),
    # Classes
    _sound("openintro/possum", "pop", "site"),
    _sound("DAAG/frogs", "pres.abs"),
    _sound("AER/BankWages", "job"),
    _sound("carData/BEPS", "vote"),
    _sound("carData/Wells", "switch"),
    _sound("DAAG/spam7", "yesno", model="tree"),
    _sound("survival/flchain", "death", "futime chapter flc.grp"),
    _sound("AER/HealthInsurance", "insurance"),
    # Large tables, of 26,000 to 255,000 rows
    _sound("DAAG/nassCDS", "dead", "weight injSeverity caseid abcat"),
    _sound("Ecdat/VietNamI", "pharvis", "commune"),
    _sound("openintro/nycflights", "arr_delay", "year tailnum flight arr_time air_time hour minute dest"),
    _sound("AER/Fertility", "work"),
    # Along time
    _sound("Ecdat/Icecream", "cons", time="rownames"),
    _sound("datasets/Seatbelts", "front", "DriversKilled VanKilled", time="rownames"),
    _sound(
        "AER/USMacroG", "consumption", "gdp invest government cpi m1 population interest", time="rownames"
    ),
    _sound("fpp2/elecdaily", "Demand", time="rownames", params={"degree": 2}),
    _sound("modeldata/Chicago", "ridership", time="date"),
    # Entities that have several rows
    _sound("lme4/sleepstudy", "Reaction", group="Subject"),
    _sound("datasets/ChickWeight", "weight", group="Chick", kinds={"Diet": "category"}),
    _sound("AER/Guns", "violent", "murder robbery", group="state"),
    _sound("gapminder/gapminder", "lifeExp", group="country"),
    _sound("AER/PSID7682", "wage", group="id"),
    _sound("nlme/MathAchieve", "MathAch", group="School"),
    # Without a target
    _sound("cluster/ruspini", model="kmeans", params={"n_clusters": 4}),
    _sound("datasets/faithful", model="kmeans", params={"n_clusters": 2}),
    _sound("dslabs/olive", drop="region area", model="kmeans", params={"n_clusters": "auto"}),
    _sound("cluster/xclara", model="kmeans"),
    _sound("datasets/USJudgeRatings", model="pca"),
    _sound("MASS/crabs", drop="sp sex index", model="pca"),
    _sound("psych/bfi", drop="gender education age", model="pca", params={"n_components": 5}),
    # Leaks
    _leak("wooldridge/beauty", "wage", "lwage is the target's logarithm"),
    _leak("survival/flchain", "death", "chapter, the cause, is blank for the living", "futime"),
    _leak("openintro/ncbirths", "lowbirthweight", "the target is a band of weight"),
    _leak("DAAG/ais", "lbm", "lean mass follows from wt and pcBfat"),
    _leak("wooldridge/k401k", "prate", "the rate is totpart over totelg"),
    _leak(
        "mosaicData/SaratogaHouses",
        "price",
        "local is a mean of the target that includes the row itself",
        query="SELECT *, avg(price) OVER (PARTITION BY landValue) AS local FROM source",
    ),
]
