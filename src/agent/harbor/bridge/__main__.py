"""Runs one of Harbor's agent classes for the runner. Given a file with `build` orders, it only tries those."""

import asyncio
import faulthandler
import gc
import json
import os
import site
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lhtb_bridge import signals
from lhtb_bridge.channel import Channel
from lhtb_bridge.timing import StandingLoop

if TYPE_CHECKING:
    from lhtb_bridge.driver import Driver


def build(order: dict[str, Any], channel: Channel) -> "Driver":
    os.environ.update(order["variables"])
    sys.path[1:1] = order["own_modules"]
    for folder in order["own_packages"]:
        site.addsitedir(folder)
    # Thousands of modules load, and the collector would search them for garbage again and again.
    gc.disable()
    # Imported only now, because LiteLLM reads its variables as it loads.
    from lhtb_bridge.drivers import driver_for

    driver = driver_for(order, channel)
    gc.freeze()
    gc.enable()
    return driver


async def serve(channel: Channel) -> None:
    order = await channel.next_order()
    with channel.carrying_out() as outcome:
        driver = build(order, channel)
        outcome["about"] = driver.about()
    while outcome.get("about"):
        order = await channel.next_order()
        with channel.carrying_out():
            await channel.until_cancelled(driver.set_up(order) if order["order"] == "set_up" else driver.run(order))


async def main() -> None:
    channel = Channel()
    if len(sys.argv) == 1:
        channel.listen()
        await serve(channel)
        return
    for key, order in json.loads(Path(sys.argv[1]).read_bytes()):
        with channel.carrying_out() as outcome:
            outcome["key"] = key
            outcome["about"] = build(order, channel).about()


faulthandler.enable()
signals.end_on_any()
asyncio.run(main(), loop_factory=StandingLoop)
