import pytest

from foldwise.core.experiment import Experiment
from foldwise.resources.webhook import notify, payload


def told(address):
    return notify(Experiment(name="sales", source="sales.csv", webhook=address), "run_failed", "It broke.")


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_a_redirect_is_followed_with_the_body(webhook, status):
    assert told(f"{webhook.address}/moved/{status}") is None
    assert [message["reason"] for message in webhook.messages] == ["It broke."]


def test_a_redirect_to_an_address_that_fails_is_not_counted_as_sent(webhook):
    webhook.status = 410
    assert told(f"{webhook.address}/moved/302") == "The webhook was not reached (410)."


def test_a_columns_name_stays_text_in_a_chat(webhook):
    reason = "R&D <!channel> <https://example.org|here> @all"
    experiment = Experiment(name="sales", source="sales.csv", webhook=webhook.address)

    notify(experiment, "model_refused", "R&D <!channel> a<b")

    (message,) = webhook.messages
    assert message["text"].endswith("R&amp;D &lt;!channel&gt; a&lt;b")
    assert message["reason"] == "R&D <!channel> a<b"
    assert "@all" not in payload("https://chat.example.org/hooks/a", {"text": reason})["text"]
    assert "<!" not in payload("https://chat.googleapis.com/v1/spaces/a", {"text": reason})["text"]
    assert "](" not in payload("https://discord.com/api/webhooks/1/a", {"text": "[a](b)"})["content"]


def test_each_chat_service_gets_the_form_that_it_takes():
    message = {"event": "run_failed", "text": "@everyone *broke*"}

    assert payload("https://hooks.slack.com/services/a", message) == message
    assert payload("https://notdiscord.com/api/webhooks/1/a", message) == message
    assert payload("https://chat.googleapis.com/v1/spaces/a", message) == {"text": message["text"]}
    discord = payload("https://discord.com/api/webhooks/1/a", message)
    assert discord == {"content": message["text"], "allowed_mentions": {"parse": []}}
    (card,) = payload("https://prod-1.westus.logic.azure.com:443/workflows/a", message)["attachments"]
    assert card["content"]["body"][0]["inlines"][0]["text"] == message["text"]
