"""Prints the digest of each task that Harbor resolves and downloads, for each dataset in a JSON list."""

import asyncio
import json
import sys

from harbor.models.job.config import DatasetConfig
from harbor.publisher.packager import Packager
from harbor.tasks.client import TaskClient


async def digests(dataset: dict[str, object]) -> dict[str, str]:
    ids = [task.get_task_id() for task in await DatasetConfig(**dataset).get_task_configs()]
    paths = (await TaskClient().download_tasks(ids)).paths
    names = [task.get_name().rsplit("/", 1)[-1] for task in ids]
    return {name: "sha256:" + Packager.compute_content_hash(path)[0] for name, path in zip(names, paths, strict=True)}


async def main() -> None:
    print(json.dumps([await digests(dataset) for dataset in json.loads(sys.argv[1])]))


asyncio.run(main())
