"""Races and crashes between replicas, in a folder and in S3. A replica's storage can be halted at a chosen write."""

import asyncio

import pytest

from seckill.broker.consume import Consumer
from seckill.broker.streams import StreamsBroker
from seckill.image.jobs.refreshes import MAX_CRASHES
from seckill.image.jobs.sweep import Sweeper
from seckill.image.main import assemble
from seckill.image.store.redis import LOCK_TTL_S
from seckill.image.store.storage import Storage
from seckill.runtime.settings import Settings
from seckill.sale.refusals import Code, Refusal, Unavailable
from seckill.v1 import image_pb2 as pb
from tests.image.photos import BLUE, GREEN, RED, YELLOW, decode, jpeg, plain, shows
from tests.support.waiting import eventually_async

in_a_folder = pytest.mark.parametrize("store_url", ["folder"], indirect=True)


class Replica(Storage):
    def __init__(self, url, redis, prefix, **settings):
        super().__init__(url)
        self.broker = StreamsBroker(redis, prefix)
        self.service = assemble(Settings(prefix=prefix, **settings), self, redis, self.broker)
        self.sweep = Sweeper(self, redis, self.service.refreshes, self.service.publisher.purges, prefix)
        self.halt_at = self.fail_at = "nowhere"
        self.halted, self.resume = asyncio.Event(), asyncio.Event()
        self.written, self.looked_at = [], []

    async def read(self, path):
        self.looked_at.append(path)
        return await super().read(path)

    async def list_etags(self, folder):
        self.looked_at.append(folder)
        return await super().list_etags(folder)

    async def list_folders(self, folder):
        self.looked_at.append(folder)
        return await super().list_folders(folder)

    async def write(self, path, data=b""):
        if path.startswith(self.fail_at):
            raise Unavailable("The store is gone.")
        if path.startswith(self.halt_at):
            self.halted.set()
            await self.resume.wait()
        self.written.append(path)
        return await super().write(path, data)

    @property
    def renders(self):
        return sum(path.startswith("renditions/") for path in self.written)

    async def put(self, data):
        return await self.service.PutImage(pb.PutImageRequest(image="shoe", data=data), None)

    async def get(self, version="", image="shoe"):
        request = pb.GetRenditionRequest(image=image, preset="thumb", format=pb.IMAGE_FORMAT_JPEG, version=version)
        return (await self.service.GetRendition(request, None)).data

    async def refresh(self):
        return (await self.service.RefreshImage(pb.RefreshImageRequest(image="shoe"), None)).refresh

    async def find(self, job):
        return await self.service.refreshes.find("shoe", job.id)

    async def work(self):
        jobs = self.service.refreshes
        await Consumer(self.broker, jobs.queue, jobs, retry_delays_s=[0]).drain()


@pytest.fixture
def replica(store_url, redis, prefix):
    return lambda **settings: Replica(store_url, redis, prefix, **settings)


@pytest.fixture
async def red(replica):
    """Has published a red shoe, whose thumbnail is in use."""
    first = replica()
    await first.put(jpeg(RED))
    assert shows(await first.get(), RED)
    return first


async def lose(redis, prefix):
    await redis.delete(*await redis.keys(f"{prefix}:*"))


async def test_a_render_slower_than_its_lock_is_still_the_only_one(replica):
    slow, other = replica(), replica()
    await slow.put(jpeg(RED))
    slow.halt_at = "renditions/"
    first = asyncio.create_task(slow.get())
    await slow.halted.wait()
    others = asyncio.gather(*(other.get() for _ in range(20)))
    await asyncio.sleep(LOCK_TTL_S + 0.3)
    slow.resume.set()
    assert set(await others) == {await first}
    assert (slow.renders, other.renders) == (1, 0)


@pytest.mark.parametrize("step", ["sources/", "renditions/", "editions/"])
async def test_a_slow_old_publisher_cannot_overwrite_a_newer_one(red, replica, redis, prefix, step):
    slow = replica()
    slow.halt_at = step
    await red.write("originals/shoe", jpeg(GREEN))
    async with slow.service.publisher.lock("shoe") as lapsed:
        pass
    late = asyncio.create_task(slow.service.publisher.refresh("shoe", lapsed))
    await slow.halted.wait()
    assert shows(await red.get(), RED)

    await red.put(jpeg(BLUE))
    slow.resume.set()
    await late
    assert shows(await slow.get(), BLUE)
    await lose(redis, prefix)
    assert shows(await slow.get(), BLUE)


async def test_a_refresh_during_a_render_gets_a_run_of_its_own(red):
    await red.write("originals/shoe", jpeg(GREEN))
    first = await red.refresh()
    assert (await red.refresh()).id == first.id
    red.halt_at = "renditions/"
    working = asyncio.create_task(red.work())
    await red.halted.wait()
    await red.write("originals/shoe", jpeg(BLUE))
    second = await red.refresh()
    assert ((await red.find(first)).state, second.state) == (pb.REFRESH_STATE_RUNNING, pb.REFRESH_STATE_QUEUED)

    red.resume.set()
    await working
    assert (await red.find(first)).state == pb.REFRESH_STATE_DONE
    assert (await red.find(second)).state == pb.REFRESH_STATE_QUEUED
    await red.work()
    assert (await red.find(second)).state == pb.REFRESH_STATE_DONE
    assert shows(await red.get(), BLUE)


@pytest.mark.parametrize("step", ["sources/", "renditions/", "editions/"])
async def test_an_upload_that_broke_off_leaves_the_old_picture_until_the_sweep_finishes_it(red, step):
    red.fail_at = step
    with pytest.raises(Unavailable):
        await red.put(jpeg(GREEN))
    assert shows(await red.get(), RED)
    red.fail_at = "nowhere"
    await red.sweep.run_if_due()
    await red.work()
    assert shows(await red.get(), GREEN)


async def test_a_job_lost_with_redis_is_found_again_from_the_original(red, redis, prefix):
    await red.sweep.run_if_due()
    assert await red.broker.backlog(red.service.refreshes.queue) == 0
    await red.write("originals/shoe", jpeg(GREEN))
    job = await red.refresh()
    await lose(redis, prefix)
    await red.sweep.run_if_due()
    await red.work()
    assert shows(await red.get(), GREEN)
    assert (await red.find(job)).state == pb.REFRESH_STATE_DONE


@in_a_folder
async def test_asking_after_a_lost_job_queues_it_again(red, redis, prefix):
    await red.write("originals/shoe", jpeg(GREEN))
    job = await red.refresh()
    await lose(redis, prefix)
    assert await red.find(job) == job
    await red.work()
    assert (await red.find(job)).state == pb.REFRESH_STATE_DONE
    assert shows(await red.get(), GREEN)


async def test_a_bad_file_in_storage_fails_its_job_and_cold_renditions_use_the_old_picture(replica):
    only = replica()
    await only.put(jpeg(RED))
    await only.write("originals/shoe", jpeg(GREEN)[:900])
    job = await only.refresh()
    await only.work()
    job = await only.find(job)
    assert job.state == pb.REFRESH_STATE_FAILED and "truncated" in job.error
    assert shows(await only.get(), RED)


@in_a_folder
async def test_an_unreadable_original_is_retried_and_parked(red, redis, prefix, monkeypatch):
    async def denied(path, max_bytes):
        raise Unavailable("Permission denied")

    job = await red.refresh()
    monkeypatch.setattr(red, "read_with_etag", denied)
    await red.work()
    assert "Permission denied" in (await red.find(job)).error
    assert await redis.xlen(f"{prefix}:queue:{{_image-refreshes}}:dead") == 1


@in_a_folder
async def test_a_job_that_keeps_killing_its_process_fails(red, redis):
    job = await red.refresh()
    await redis.hset(red.service.publisher.redis.key("shoe", "tickets"), "unended", MAX_CRASHES)
    await red.work()
    assert "died" in (await red.find(job)).error
    job = await red.refresh()
    await red.work()
    assert (await red.find(job)).state == pb.REFRESH_STATE_DONE


async def test_made_up_images_and_versions_cost_storage_no_call_each_and_hide_no_real_one(red, replica, redis, prefix):
    red.looked_at.clear()
    for number in range(100):
        for made_up in ({"image": f"old-{number}"}, {"version": f"{number:032x}"}):
            with pytest.raises(Refusal, match="no such"):
                await red.get(**made_up)
    assert len(red.looked_at) < 40
    await lose(redis, prefix)
    assert shows(await red.get(), RED)
    await replica().service.PutImage(pb.PutImageRequest(image="new", data=jpeg(RED)), None)
    assert shows(await red.get(image="new"), RED)


async def test_only_the_last_two_pictures_are_kept(red):
    versions = [(await red.put(jpeg(colour))).versions["thumb"] for colour in (GREEN, BLUE, YELLOW, YELLOW)]
    assert shows(await red.get(versions[1]), BLUE) and shows(await red.get(versions[2]), YELLOW)
    with pytest.raises(Refusal) as gone:
        await red.get(versions[0])
    assert gone.value.code == Code.NOT_FOUND
    assert [len(await red.list_etags(folder)) for folder in ("sources", "reduced", "renditions", "editions")] == [2] * 4


@in_a_folder
async def test_a_refresh_renders_by_the_current_presets_and_leaves_a_purge_pending(red, replica):
    changed = replica(image_presets={"thumb": {"width": 90, "height": 90, "fit": "cover"}}, image_purge_url="unused")
    await changed.refresh()
    await changed.work()
    assert (changed.renders, len(await changed.list_etags("purges"))) == (1, 1)
    image = decode(await changed.get())
    assert (image.width, image.height, changed.renders) == (90, 90, 1)


@in_a_folder
@pytest.mark.parametrize(
    ("preset", "folder"),
    [
        ({"width": 400, "height": 400}, "reduced"),
        ({"width": 401, "height": 401}, "sources"),
        ({"width": 400, "height": 400, "fit": "cover"}, "sources"),
        ({"width": 200, "height": 200, "fit": "cover"}, "reduced"),
    ],
)
async def test_only_a_preset_that_halves_the_reduced_copy_is_rendered_from_it(replica, preset, folder):
    only = replica(image_presets={"thumb": preset})
    await only.put(plain(RED, 1600, 1000).jpegsave_buffer())
    [name] = await only.list_etags(folder)
    await only.write(f"{folder}/{name}", plain(GREEN, 800, 500).jpegsave_buffer())
    assert shows(await only.get(), GREEN)


@in_a_folder
async def test_a_purge_lost_with_redis_is_queued_again(red, replica, redis, prefix):
    purging = replica(image_purge_url="unused")
    await purging.put(jpeg(GREEN))
    await lose(redis, prefix)
    await purging.sweep.run_if_due()
    assert await purging.broker.backlog(purging.service.publisher.purges.queue) == 1


@in_a_folder
async def test_a_picture_replaced_during_its_cold_render_is_not_served(replica):
    slow, other = replica(), replica()
    await slow.put(jpeg(RED))
    slow.halt_at = "renditions/"
    asking = asyncio.create_task(slow.get())
    await slow.halted.wait()
    await other.put(jpeg(GREEN))
    slow.resume.set()
    assert shows(await asking, GREEN)


async def test_warming_renders_each_preset_once_and_names_what_is_missing(replica):
    only = replica()
    await only.write("originals/shoe", jpeg(RED))
    await only.write("originals/note", b"text")
    for _ in range(2):
        warmed = await only.service.WarmImages(pb.WarmImagesRequest(images=["shoe", "hat", "note", "../x"]), None)
        assert (list(warmed.missing), only.renders) == (["../x", "hat", "note"], 4)
    assert shows(await only.get(), RED) and only.renders == 4


@in_a_folder
async def test_work_beyond_the_slots_waits_without_loading_its_picture(replica):
    only = replica(image_render_threads=1)
    for number in range(6):
        await only.service.PutImage(pb.PutImageRequest(image=f"i{number}", data=jpeg(RED)), None)
    read, loaded = only.read, []
    only.read = lambda path: (path.startswith("reduced/") and loaded.append(path), read(path))[1]
    only.halt_at = "renditions/"
    requests = [pb.GetRenditionRequest(image=f"i{n}", preset="thumb", format=pb.IMAGE_FORMAT_PNG) for n in range(6)]
    asking = asyncio.gather(*(only.service.GetRendition(request, None) for request in requests))
    await eventually_async(lambda: len(loaded) == 2)
    await asyncio.sleep(0.2)
    assert len(loaded) == 2
    only.resume.set()
    assert all(shows(answer.data, RED) for answer in await asking)


@pytest.mark.parametrize(("url", "cause"), [("s3://images", "needs credentials"), ("/var/images", "file:///")])
def test_a_store_that_cannot_work_is_refused_before_any_request(url, cause):
    with pytest.raises(ValueError, match=cause):
        Storage(url)
