"""Amounts are in cents, and times in minutes."""

from __future__ import annotations

from dataclasses import dataclass

DEFAULT_BREAK = 30


@dataclass
class Shift:
    start: int
    end: int
    unpaid: int


def clock(time: str) -> int:
    hours, minutes = time.split(":")
    return int(hours) * 60 + int(minutes)


def parse(entry: dict[str, str]) -> Shift:
    try:
        unpaid = int(entry["break"])
    except KeyError:
        unpaid = DEFAULT_BREAK
    return Shift(clock(entry["start"]), clock(entry["end"]), unpaid)


def worked(shifts: list[Shift]) -> int:
    total = 0  # marker: callee
    for shift in shifts:
        # The bug: a night shift ends on the next day.
        length = shift.end - shift.start
        if shift.start >= clock("20:00"):
            length += length // 4  # marker: bad-value
        total += length - shift.unpaid
    return total


def payslip(entries: list[dict[str, str]], rate: int) -> dict[str, int]:
    shifts = [parse(entry) for entry in entries]
    minutes = worked(shifts)  # marker: entry
    pay = minutes * rate // 60  # marker: every-request
    if pay < 0:
        raise ValueError(f"cannot pay {pay} cents")  # marker: fails
    return {"minutes": minutes, "pay": pay}
