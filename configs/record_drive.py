"""Writes a made-up van's recording as CSV: python configs/record_drive.py drive.csv [MINUTES] [SEED]

A driver picks a new speed now and then, changes gear, stops and turns. None of that is in the forms that
`posto-stream fit` knows, so a fit to this recording is as approximate as one to a real vehicle.
"""

import csv
import math
import random
import sys
from datetime import UTC, datetime, timedelta

START = datetime(2026, 3, 1, 9, tzinfo=UTC)
GEAR_CHANGES = (5, 10, 16)  # m/s
STEP = 0.1  # seconds; every tenth is recorded


def drive(seconds, chance):
    speed = push = wanted = turn = heading = east = north = clutch = 0.0
    for step in range(round(seconds / STEP)):
        if chance.random() < STEP / 25:
            wanted = chance.choice([0, 8, 14, 14, 19, 22]) * chance.uniform(0.85, 1.1)
        if chance.random() < STEP / 8:
            turn = chance.choice([0, 0, chance.gauss(0, 0.03)])
        pedal = min(max(0.35 * (wanted - speed), -3), 1.8) if clutch <= 0 else -0.2
        push += STEP * (pedal - push) / 1.2 + chance.gauss(0, 0.05) * min(speed, 1)
        before, speed = speed, max(speed + STEP * push, 0)
        clutch = 0.6 if any(before < gear <= speed for gear in GEAR_CHANGES) else clutch - STEP
        heading += STEP * turn * min(speed, 8)
        east, north = east + STEP * speed * math.sin(heading), north + STEP * speed * math.cos(heading)
        if step % 10 == 0:
            stamp = (START + timedelta(seconds=step // 10)).isoformat()
            values = (3.6 * speed, math.degrees(heading) % 360, east, north)
            yield stamp, *(f"{value:.1f}" for value in values)


def main(path, minutes="30", seed="1"):
    with open(path, "w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["timestamp", "speed_kmh", "heading_deg", "east_m", "north_m"])
        rows.writerows(drive(60 * float(minutes), random.Random(int(seed))))


if __name__ == "__main__":
    main(*sys.argv[1:])
