"""Have Prefect call a webhook when a deployment's run fails or crashes.

Usage: python notice_of_failure.py URL

Set PREFECT_API_URL and the login as `miv serve` prints them. Run it again to change the URL.
"""

import sys

from prefect.automations import Automation, CallWebhook, EventTrigger
from prefect.blocks.webhook import Webhook

NAME = "polyp-miv-failure"
# The run's name and parameters are left out, since a path may name a patient.
PAYLOAD = """{"text": {{ (
    flow_run.state.name ~ " run " ~ flow_run.id ~ " of " ~ flow.name ~ ": " ~ flow_run.state.message
)|tojson }}}"""


def notify(url: str) -> None:
    webhook = Webhook(url=url, headers={"Content-Type": "application/json"})
    block = webhook.save(NAME, overwrite=True)
    automation = Automation(
        name=NAME,
        trigger=EventTrigger(
            expect={"prefect.flow-run.Failed", "prefect.flow-run.Crashed"},
            match_related={"prefect.resource.role": "deployment"},
            for_each={"prefect.resource.id"},
        ),
        actions=[CallWebhook(block_document_id=block, payload=PAYLOAD)],
    )
    try:
        Automation.read(name=NAME)
    except ValueError:
        automation.create()


if __name__ == "__main__":
    notify(sys.argv[1])
