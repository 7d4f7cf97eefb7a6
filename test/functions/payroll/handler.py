"""Turns a week's timesheet into a payslip."""

import json
from typing import Any

from wages import payslip


def handle(event: dict[str, Any], context: Any) -> dict[str, int]:
    slip = payslip(event["shifts"], event["rate"])
    print(json.dumps({"request": context.aws_request_id, "employee": event["employee"], **slip}))
    return slip
