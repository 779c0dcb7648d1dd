"""A provider's limit on media that the profile has wrong costs one refused request."""

import asyncio
import json

import pytest

from adk_core import Conversation, Media, Message, ProviderError, Tool, ToolCall
from adk_core.media.image_headers import image_size
from adk_core.testing import ServerReply
from tests.battery.test_media import drawn
from tests.fakes import PNG
from tests.histories import picture
from tests.pictures import images_in, png, returned

SMALL = [PNG] * 12
WIDE = [png(1500, 700), PNG]
HEAVY = [png(length=300_000), PNG]
MANY_HEAVY = [png(length=150_000)] * 12


def more_than(count):
    return lambda request: len(images_in(request.json)) > count


def wider_than(side, count=0):
    def is_refused(request):
        images = images_in(request.json)
        return len(images) > count and any(max(image_size(data, "image/png")) > side for data in images)

    return is_refused


def heavier_than(length):
    return lambda request: any(len(data) * 4 / 3 > length for data in images_in(request.json))


def longer_than(length):
    return lambda request: len(request.body) > length


def has_webp(request):
    return any(data.startswith(b"RIFF") for data in images_in(request.json))


REFUSALS = [
    (SMALL, more_than(4), 400, "At most 4 image(s) may be provided in one request."),
    (SMALL, more_than(10), 400, "request contains 12 images, exceeding the maximum of 10 allowed per request"),
    (SMALL, more_than(5), 400, "too many images and documents: 12 + 0 > 5"),
    (SMALL, more_than(8), 400, "messages.9.content.11: Image count 12 exceeds limit 8 for llama-9."),
    (SMALL, more_than(0), 400, "messages[3]: unknown variant `image_url`, expected `text` at line 1 column 9"),
    (SMALL, more_than(0), 404, "No endpoints found that support image input"),
    (SMALL, more_than(0), 400, "This model doesn't support the image content block that you provided."),
    (SMALL, more_than(0), 400, "tiny-7b is not a multimodal model"),
    (WIDE, wider_than(1024), 400, "At least one of the image dimensions exceed max allowed size: 1024 pixels"),
    (WIDE, wider_than(600), 400, "Image of 1500x700 is larger than 600x600."),
    (WIDE, wider_than(1000), 400, "images can contain at most 1000000 pixels, but image contained 1050000"),
    (SMALL + WIDE, wider_than(900, 13), 400, "image dimensions exceed max size for many-image requests: 900 pixels"),
    (HEAVY, heavier_than(262_144), 400, "image exceeds 256 KiB maximum: 400000 bytes > 262144 bytes"),
    ([drawn("WEBP"), PNG], has_webp, 400, "Unsupported image type image/webp. Supported types: image/jpeg, image/png"),
    (MANY_HEAVY, longer_than(1_000_000), 413, "Request body is over the limit of 1 MB"),
    (MANY_HEAVY, longer_than(700_000), 400, "Request payload size exceeds the limit: 700000 bytes."),
]
# These state no limit, so the kit guesses one.
VAGUE_REFUSALS = [
    (MANY_HEAVY, longer_than(2**20), 413, "<html><h1>413 Request Entity Too Large</h1>nginx/1.27.0</html>"),
    (SMALL, more_than(0), 400, "Unexpected item type in content."),
    (SMALL, more_than(7), 400, "Too many images."),
    (SMALL, more_than(7), 400, "Image 7 exceeds the maximum of 3 frames."),
    (WIDE, wider_than(700), 400, "An image of 1500x700 exceeds the limit."),
    (HEAVY, heavier_than(390_000), 400, "An image of 0.3 MB exceeds the limit."),
    ([drawn("WEBP"), PNG], has_webp, 400, "Animated webp images are unsupported."),
]


def history(files):
    return returned(*map(Media.from_bytes, files))


@pytest.fixture
def provider(fake, server):
    """`provider(is_refused, status, message)` gives the list of the requests that it refuses."""

    def provider(is_refused, status, message):
        refused = []

        def respond(request):
            if not is_refused(request):
                return fake.reply("Seen.")
            refused.append(request)
            return ServerReply({"error": {"message": message}}, status=status)

        server.respond = respond
        return refused

    return provider


@pytest.mark.parametrize("has_pillow", [True, False])
@pytest.mark.parametrize(("files", "is_refused", "status", "message"), REFUSALS, ids=range(len(REFUSALS)))
async def test_one_refusal_teaches_the_limit(
    files, is_refused, status, message, has_pillow, fake, connect, provider, server, request
):
    if not has_pillow:
        request.getfixturevalue("no_pillow")
    refused = provider(is_refused, status, message)
    agent = connect(fake)
    result = await agent.run("So?", conversation=history(files))
    assert "lesson_learnt" in {repair.code for repair in result.repairs}
    await agent.run("So?", conversation=history(files))
    assert len(refused) == 1
    if files is not SMALL:
        assert images_in(server.requests[-1].json)


@pytest.mark.slow
@pytest.mark.parametrize("fake", ["openai_chat"], indirect=True)
@pytest.mark.parametrize("case", [0, 8, 12, 15])
async def test_a_lesson_holds_for_a_hundred_runs_in_flight(case, fake, connect, provider):
    files, *rule = REFUSALS[case]
    refused = provider(*rule)
    agent = connect(fake)
    await agent.run("So?", conversation=history(files))
    results = await asyncio.gather(*(agent.run("So?", conversation=history(files[:8])) for _ in range(100)))
    assert ({result.text for result in results}, len(refused)) == ({"Seen."}, 1)


@pytest.mark.parametrize(("files", "is_refused", "status", "message"), VAGUE_REFUSALS, ids=range(len(VAGUE_REFUSALS)))
async def test_a_guessed_limit_stays_with_its_conversation(files, is_refused, status, message, fake, connect, provider):
    refused = provider(is_refused, status, message)
    agent = connect(fake)
    first = await agent.run("So?", conversation=history(files))
    await connect(fake).run("And?", conversation=Conversation.from_json(first.conversation.to_json()))
    assert len(refused) == 1
    assert not (await agent.render(history(files))).profile.learnt


async def test_a_run_that_grows_past_an_unnamed_limit_keeps_much_of_its_media(fake, connect, server):
    def respond(request):
        if len(request.body) > 3_000_000:
            return ServerReply("Too Large", status=413)
        step = len(server.requests)
        return fake.reply(ToolCall(f"c{step}", "shot") if step < 14 else "Done.")

    server.respond = respond
    shot = Tool(name="shot", handler=lambda: Media.from_bytes(png(length=225_000)))
    await connect(fake, tools=[shot], max_steps=20).run("Go.")
    assert sum(len(request.body) > 3_000_000 for request in server.requests) == 1
    assert len(images_in(server.requests[-1].json)) >= 3


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (400, "temperature must be at most 2"),
        (400, "At most 50 images are allowed."),
        (400, "The image violates our content policy."),
        (400, "This model does not support image URLs."),
        (400, "Invalid image: timeout while downloading."),
        (413, "Request too large on tokens per minute: Limit 6000, Requested 9000"),
    ],
)
async def test_a_refused_upload_that_teaches_nothing_is_raised_at_once(status, message, fake, connect, provider):
    refused = provider(lambda _: True, status, message)
    with pytest.raises(ProviderError, match=message[:12]):
        await connect(fake).run(Message("user", "So?", attachments=map(Media.from_bytes, SMALL)))
    assert len(refused) == 1


async def test_a_413_for_text_alone_is_raised_at_once(fake, connect, provider):
    refused = provider(lambda _: True, 413, "Too large")
    with pytest.raises(ProviderError):
        await connect(fake).run("Hi.")
    assert len(refused) == 1


@pytest.mark.parametrize("message", ["Could not process image", "Invalid PNG image.", "The image cannot be decoded"])
async def test_a_file_that_only_the_provider_cannot_read_is_given_up_for_good(message, fake, connect, provider, server):
    odd = png(2, 2)
    refused = provider(lambda request: odd in images_in(request.json), 400, message)
    first = await connect(fake).run("So?", conversation=history([PNG, odd]))
    assert {"media_refused", "media_replaced"} <= {repair.code for repair in first.repairs}
    reloaded = Conversation.from_json(first.conversation.to_json())
    await connect(fake).run(Message("user", "And this?", attachments=[picture()]), conversation=reloaded)
    assert (len(refused), images_in(server.requests[-1].json)) == (1, [PNG, PNG])


async def test_throw_by_name_gives_up_no_file(fake, connect, provider):
    provider(more_than(0), 400, "Could not process image")
    chat = history([PNG])
    with pytest.raises(ProviderError, match="process"):
        await connect(fake, options={"unsupported_media": "throw"}).run("So?", conversation=chat)
    assert not json.loads(chat.to_json()).get("refused_reasoning")
