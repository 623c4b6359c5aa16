"""Many simulated participants take a study at once, while its server is killed and restarted.

python -m experiments.study_load runs/blackjack/study.toml

They use an empty copy of the prepared study, so its own data is not touched. Like the real pages,
they keep a connection open, fetch the pictures, and send each thing again until it is acknowledged.
"""

from __future__ import annotations

import argparse
import asyncio
import html
import json
import multiprocessing
import os
import random
import re
import resource
import signal
import socket
import tempfile
import time
import urllib.parse
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cbm_jax.config.commands import ServeSettings
from cbm_jax.study import server
from cbm_jax.study.database import Database
from experiments.output import print_and_save

_IN_VIEW = 6  # Concepts, and their maps.
_ANSWERS: dict[str, dict[str, Any]] = {
    "consent": {"agree": 1},
    "demographics": {"age": 30, "gender": "Woman", "domain": 2, "computing": 3},
    "survey": {f"{name}{i}": 3 for name in ("sus", "scs") for i in range(10)},
}
Deed = tuple[str, int | None, Any]  # An event's kind, its step, and what it says.


class Participant:
    def __init__(self, port: int, seed: int, pause: float) -> None:
        self.port, self.random, self.pause = port, random.Random(seed), pause
        self.streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None
        self.cookie = self.code = ""
        self.acknowledged: list[Deed] = []
        self.latencies: list[float] = []
        self.pages = self.retried = 0

    async def _exchange(self, request: bytes) -> tuple[str, bytes]:
        self.streams = self.streams or await asyncio.open_connection("127.0.0.1", self.port)
        reader, writer = self.streams
        writer.write(request)
        head = (await reader.readuntil(b"\r\n\r\n")).decode()
        return head, await reader.readexactly(int(re.findall(r"Content-Length: (\d+)", head)[0]))

    async def hang_up(self) -> None:
        if self.streams:
            self.streams[1].close()
            await asyncio.gather(self.streams[1].wait_closed(), return_exceptions=True)
            self.streams = None

    async def request(self, path: str, body: str | None = None, *headers: str) -> bytes:
        lines = [f"{'GET' if body is None else 'POST'} /{path} HTTP/1.1", "Host: 127.0.0.1"]
        lines += [f"Cookie: {self.cookie}", f"Content-Length: {len(body or '')}", *headers]
        for attempt in range(200):
            start = time.perf_counter()
            try:
                head, content = await self._exchange("\r\n".join([*lines, "", body or ""]).encode())
                break
            except (OSError, asyncio.IncompleteReadError):
                await self.hang_up()
                self.retried += not attempt
                await asyncio.sleep(min(0.5 * 1.5**attempt, 3) * self.random.uniform(0.5, 1.5))
        else:
            raise RuntimeError("The server did not come back.")
        self.latencies.append(time.perf_counter() - start)
        if head.split()[1] not in ("200", "303") or "Location: ./?late" in head:
            raise RuntimeError(f"/{path} got {head}")
        self.cookie = next(iter(re.findall(r"Set-Cookie: ([^;]+)", head)), self.cookie)
        return content

    async def think(self) -> None:
        await asyncio.sleep(self.pause * self.random.uniform(0.5, 1.5))

    async def report(self, hidden: dict[str, str], events: list[dict[str, Any]]) -> None:
        keyed = [event | {"key": str(self.random.random())} for event in events]
        body, step = json.dumps({"step": int(hidden["step"]), "events": keyed}), int(hidden["step"])
        headers = "Content-Type: application/json", f"X-Form-Key: {hidden['form_key']}"
        await self.request("event", body, *headers)
        self.acknowledged += [(event["kind"], step, event["concept"]) for event in events]

    async def decide(self, page: str, hidden: dict[str, str]) -> dict[str, Any]:
        pictures = list(dict.fromkeys(re.findall(r'src="((?:image|map)/[\d/]+)"', page)))
        for path in pictures[: 1 + _IN_VIEW]:
            await self.request(path)
        if concepts := list(map(int, re.findall(r'data-concept="(\d+)"', page)))[:_IN_VIEW]:
            await self.report(hidden, [{"kind": "seen", "concept": j} for j in concepts])
            change = {"kind": "intervention", "concept": self.random.choice(concepts), "value": 1}
            await self.think()
            await self.report(hidden, [change])
        labels = re.findall(r'(?:name="answer"|<option) value="([^"]+)"', page)
        return {"answer": html.unescape(self.random.choice(labels)), "neither": 1}

    async def take_part(self) -> None:
        await asyncio.sleep(self.pause * self.random.random())
        for path in ("", "study.js", "static/study.css"):
            await self.request(path)
        page = (await self.request("?consent")).decode()
        while 'data-stage="thanks"' not in page:
            hidden = dict(re.findall(r'"hidden" name="(\w+)" value="(\w*)"', page))
            stage = hidden["stage"]
            form = await self.decide(page, hidden) if stage == "task" else _ANSWERS.get(stage, {})
            await self.think()
            body = urllib.parse.urlencode(hidden | form | {"key": self.random.random()})
            await self.request("", body, "Content-Type: application/x-www-form-urlencoded")
            if stage == "task":
                self.acknowledged.append(("answer", int(hidden["step"]), form["answer"]))
            elif stage in ("demographics", "survey"):
                self.acknowledged.append((stage, None, None))
            page, self.pages = (await self.request("")).decode(), self.pages + 1
        self.code = re.findall(r'id="code">(\w+)', page)[0]
        await self.hang_up()


def _serve(path: Path, port: int) -> None:
    server.run(Database(path), ServeSettings(port=port))


async def _crowd(path: Path, port: int, people: Sequence[Participant]) -> float:
    """Kills the server once they have, on average, reached the task. Returns the outage."""

    async def started() -> multiprocessing.process.BaseProcess:
        process = multiprocessing.get_context("spawn").Process(target=_serve, args=(path, port))
        process.start()
        processes.append(process)
        await (probe := Participant(port, 0, 0)).request("study.js")
        await probe.hang_up()
        return process

    processes: list[multiprocessing.process.BaseProcess] = []
    try:
        first = await started()
        everyone = asyncio.gather(*(person.take_part() for person in people))
        while sum(person.pages for person in people) < 4 * len(people) and not everyone.done():
            await asyncio.sleep(0.01)
        first.kill()
        first.join()
        killed = time.perf_counter()
        await started()
        outage = time.perf_counter() - killed
        await everyone
        return outage
    finally:
        for process in processes:
            process.kill()
            process.join()


def compare(database: Database, people: Sequence[Participant]) -> dict[str, int]:
    """What the participants were told is stored, against what is."""
    (stored, events), logged = database.log(), defaultdict(list)
    for event in events:
        if event["kind"] not in ("shown", "game"):
            said = event.get("concept", event.get("answer"))
            logged[event["participant"]].append((event["kind"], event["step"], said))
    told = Counter((person.code, deed) for person in people for deed in person.acknowledged)
    kept = Counter((code, deed) for code, deeds in logged.items() for deed in deeds)
    sizes = Counter(person["group"] for person in stored)
    sizes.update({group["name"]: 0 for group in database.fact("study")["groups"]})
    return {
        "participants": len(stored),
        "finished": sum(person["stage"] == "thanks" for person in stored),
        "smallest_group": min(sizes.values()),
        "largest_group": max(sizes.values()),
        "events_acknowledged": told.total(),
        "events_lost": (told - kept).total(),
        "events_extra": (kept - told).total(),
    }


def run(
    file: Path, scratch: Path, count: int, pause: float, games: int
) -> tuple[dict[str, Any], Database, list[Participant]]:
    database = Database(file.with_suffix(".sqlite")).copy_materials_to(scratch / "load.sqlite")
    database.set_fact("study", database.fact("study") | {"games": games, "recruitment": {}})
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    people, start = [Participant(port, seed, pause) for seed in range(count)], time.perf_counter()
    outage = asyncio.run(_crowd(database.path, port, people))
    seconds = time.perf_counter() - start
    latencies = 1000 * np.concatenate([person.latencies for person in people])
    figures = {
        "pause_s": pause,
        "seconds": seconds,
        "outage_s": outage,
        "requests": len(latencies),
        "requests_retried": sum(person.retried for person in people),
        **{f"latency_p{q}_ms": float(np.percentile(latencies, q)) for q in (50, 95, 99, 100)},
    }
    return compare(database, people) | figures, database, people


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path, help="A study file that has been served or previewed.")
    parser.add_argument("--participants", type=int, default=1000)
    parser.add_argument("--pause", type=float, default=10, help="Mean seconds before each action.")
    parser.add_argument("--games", type=int, default=2, help="For each, in Blackjack.")
    flags, (_, most) = parser.parse_args(), resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(2 * flags.participants + 100, most), most))
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the server ends too.
    with tempfile.TemporaryDirectory(dir=flags.study.parent) as folder:
        row = run(flags.study, Path(folder), flags.participants, flags.pause, flags.games)[0]
    print_and_save("study_load", [row | {"load_average": os.getloadavg()[0]}])
    raise SystemExit(bool(row["events_lost"] or row["events_extra"]))
