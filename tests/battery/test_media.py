"""Media is fitted to the model, on every wire."""

import base64
import copy
import io
import json
import mimetypes
import pickle
import random
import re
import threading

import attrs
import pytest
from PIL import Image

from adk_core import (
    Conversation,
    Media,
    MediaError,
    Message,
    Options,
    Tool,
    ToolCall,
    ToolResult,
    UnsupportedMediaError,
    hookimpl,
)
from adk_core.media import file_limits, shrunk_images
from adk_core.media.image_headers import image_size
from adk_core.values.options import is_throw_explicit
from adk_plugins.fallback import Fallback
from tests import fakes
from tests.fakes import KEY, PNG, Signed, load
from tests.histories import pdf, picture
from tests.pictures import images_in, png, returned

SVG = Media.from_bytes(b"<svg/>", filename="plot.svg")
OF_THE_WIRE = {"media_moved", "turns_merged", "placeholder_tool_added"}
THROW = {"unsupported_media": "throw"}


def attached(*media):
    return Conversation([Message("user", "Look.", attachments=media)])


def drawn(kind, size=(40, 30), mode="RGB", **settings):
    """Noise, which does not compress."""
    blank = Image.new(mode, size)
    file = io.BytesIO()
    Image.frombytes(mode, size, random.Random(1).randbytes(len(blank.tobytes()))).save(file, kind, **settings)
    return file.getvalue()


def opened(body):
    return [Image.open(io.BytesIO(data)) for data in images_in(body)]


def readable(body):
    text = json.dumps(body, ensure_ascii=False)
    encoded = re.findall(r'(?:;base64,|"bytes": "|"text/plain", "data": "(?=[\w+/=]+"))([\w+/=]+)', text)
    return text + "".join(base64.b64decode(each).decode(errors="replace") for each in encoded)


@pytest.fixture
def render(fake, connect):
    async def render(chat, options=None, **profile):
        rendered = await connect(fake, options={"profile": profile, **(options or {})}).render(chat)
        assert fake.problems(rendered.body) == []
        return rendered.body, fakes.codes(rendered.repairs) - OF_THE_WIRE

    return render


@pytest.mark.parametrize(
    ("data", "name", "expected"),
    [
        (PNG, "photo.jpg", "image/png"),
        (PNG, None, "image/png"),
        (drawn("WEBP"), "notes.txt", "image/webp"),
        (b"%PDF-1.7 tiny", "download", "application/pdf"),
        (b"BMW,3\nVW,4\n", "cars.csv", "text/csv"),
        (b"MZ is a country code", "LICENSE", "text/plain"),
        (b"PK\x03\x04\x14\0\0\0", "sums.xlsx", "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"),
    ],
    ids=range(7),
)
def test_the_bytes_outrank_the_name(data, name, expected):
    assert Media.from_bytes(data, filename=name).mime_type == expected


@pytest.mark.parametrize("name", ["app.ts", "go.mod", "lib.rs", "a.toml", "a.yml", "run.sh", "Dockerfile", ".env"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
async def test_a_source_file_is_text_whatever_the_system_calls_it(name, mark, render, monkeypatch, tmp_path):
    monkeypatch.setattr(mimetypes, "guess_type", lambda _: ("video/odd", None))
    (tmp_path / name).write_bytes(f"{mark}żółw = 1".encode())
    body, _ = await render(attached(Media.from_path(tmp_path / name)))
    assert "żółw = 1" in readable(body)


def test_text_in_another_encoding_with_no_telling_name_is_refused_by_cause():
    with pytest.raises(MediaError, match="UTF-8"):
        Media.from_bytes("żółw".encode("cp1250"), filename="NOTES")


async def test_a_wrong_type_is_corrected_on_the_copy_that_is_sent(render):
    chat = returned(Media.from_bytes(drawn("JPEG"), mime_type="image/png"))
    chat.append(Message("user", "And", attachments=[Media.from_bytes(b"let x: number", mime_type="video/mp2t")]))
    stored = chat.to_json()
    body, codes = await render(chat)
    assert re.search(r'jpeg[";]', json.dumps(body)) and not re.search(r'png[";]', json.dumps(body))
    assert "let x: number" in readable(body) and "media_retyped" in codes and chat.to_json() == stored


@pytest.mark.parametrize("tier", ["first-party", "third-party-public"])
@pytest.mark.parametrize("hazard", ["inert", "opaque-perceptual"])
@pytest.mark.parametrize(
    ("data", "name"), [(PNG, "Tür 7.png"), (b"%PDF-1.7", "報告.pdf"), (b"x = 1", "für.py")], ids=range(3)
)
async def test_the_model_is_told_an_attachments_name(data, name, tier, hazard, render):
    body, _ = await render(attached(Media.from_bytes(data, filename=name, trust_tier=tier, modality_hazard=hazard)))
    assert name in json.dumps(body, ensure_ascii=False)


FILES = {
    "png": drawn("PNG"),
    "jpeg": drawn("JPEG"),
    "progressive jpeg": drawn("JPEG", progressive=True),
    "gif": drawn("GIF"),
    "webp": drawn("WEBP"),
    "lossless webp": drawn("WEBP", lossless=True),
    "extended webp": drawn("WEBP", mode="RGBA"),
}


@pytest.mark.parametrize("name", FILES)
def test_a_header_gives_the_size_of_a_whole_file_and_of_no_part_of_one(name):
    data = FILES[name]
    kind = f"image/{name.split()[-1]}"
    assert image_size(data, kind) == image_size(data + b"\0more", kind) == (40, 30)
    assert {image_size(data[:end], kind) for end in range(len(data) - 4)} == {None}


@pytest.mark.parametrize(
    "data",
    [b"<html>404</html>", FILES["png"][:900], FILES["jpeg"][:-99], FILES["png"][:99] + b"??" + FILES["png"][101:]],
    ids=["page", "cut png", "cut jpeg", "flipped"],
)
@pytest.mark.parametrize("history", [attached, returned])
async def test_a_damaged_image_is_described(data, history, fake, render, no_pillow):
    # Gemini's profile names no types, and so leaves the judging to the API.
    types = {"image_types": ["image/png", "image/jpeg"]} if fake is load("gemini") else {}
    body, codes = await render(history(Media.from_bytes(data, filename="shot.png")), **types)
    assert images_in(body) == [] and "Not shown" in str(body) and "media_replaced" in codes


async def test_a_large_image_is_shrunk_upright_and_always_alike(render):
    exif = Image.Exif()
    exif[0x0112] = 6  # turned by a quarter
    chat = attached(Media.from_bytes(drawn("JPEG", (400, 100), exif=exif)))
    body, codes = await render(chat, max_image_side=200)
    [image] = opened(body)
    assert (image.size, image.format, dict(image.getexif()), codes) == ((50, 200), "JPEG", {}, {"media_fitted"})
    assert (await render(Conversation.from_json(chat.to_json()), max_image_side=200))[0] == body


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "LA", "P", "1", "I;16"])
async def test_an_image_is_brought_under_the_byte_limit(mode, render):
    body, _ = await render(attached(Media.from_bytes(drawn("PNG", (300, 300), mode))), max_image_bytes=9000)
    [data] = images_in(body)
    assert len(data) <= 9000 and opened(body)[0].convert("L").getextrema()[0] < 200


@pytest.mark.parametrize("kind", ["BMP", "TIFF", "WEBP"])
async def test_a_type_that_the_model_does_not_take_is_converted(kind, render):
    body, codes = await render(attached(Media.from_bytes(drawn(kind))), image_types=["image/png", "image/jpeg"])
    assert ([image.format for image in opened(body)], codes) == (["PNG"], {"media_fitted"})


async def test_an_image_of_too_many_pixels_is_not_decoded(render, monkeypatch):
    monkeypatch.delattr(Image, "open")
    with pytest.raises(UnsupportedMediaError, match="too many to decode"):
        await render(attached(Media.from_bytes(png(10_000, 9000))), max_image_side=8000)


async def test_without_pillow_a_tools_large_image_is_described_and_a_users_raises(render, no_pillow):
    tall = Media.from_bytes(png(10, 900))
    body, codes = await render(returned(tall, picture()), max_image_side=800)
    assert (images_in(body), codes) == ([PNG], {"media_replaced"})
    with pytest.raises(UnsupportedMediaError, match=r"900 pixels.*adk-core\[images\]"):
        await render(attached(tall), max_image_side=800)


async def test_an_image_is_shrunk_once_and_off_the_event_loop(fake, connect, server, monkeypatch):
    threads = []
    shrink = shrunk_images.shrink
    monkeypatch.setattr(file_limits, "SHRUNK_IMAGES", shrunk_images.ShrunkImages())
    monkeypatch.setattr(
        shrunk_images, "shrink", lambda *given: threads.append(threading.current_thread()) or shrink(*given)
    )
    agent = connect(fake, options={"profile": {"max_image_side": 50}})
    chat = returned(Media.from_bytes(png(100, 100)))
    server.add(fake.reply("One."), fake.reply("Two."))
    for _ in range(2):
        await agent.run("Again.", conversation=chat)
    assert len(threads) == 1 and threads[0] is not threading.current_thread()


@pytest.mark.parametrize(("count", "side"), [(20, 2400), (21, 2000)])
async def test_claude_gets_smaller_images_once_they_are_many(count, side, connect):
    chat = returned(Media.from_bytes(png(2400, 20)), *[picture()] * (count - 1))
    images = opened((await connect(load("anthropic_messages")).render(chat)).body)
    assert (len(images), images[0].width) == (count, side)


async def test_without_pillow_claude_gets_fewer_images_and_so_still_the_newest(connect, no_pillow):
    agent = connect(load("anthropic_messages"))
    wide = [Media.from_bytes(png(2400 + n, 20)) for n in range(30)]
    sent = images_in((await agent.render(returned(*wide))).body)
    assert 15 <= len(sent) <= 20 and sent[-1] == wide[-1].data
    assert len(images_in((await agent.render(returned(*[picture()] * 30))).body)) == 30


@pytest.mark.slow
@pytest.mark.parametrize("limit", [{"max_images": 12}, {"max_request_bytes": 1_400_000}])
async def test_the_oldest_give_way_in_strides_and_as_in_a_fresh_render(limit, fake, connect, server):
    files = [png(n + 1, length=75_000) for n in range(30)]
    shots = iter(files)
    tools = [Tool(name="shot", handler=lambda: Media.from_bytes(next(shots)))]
    settings = {"tools": tools, "options": {"profile": limit}, "max_steps": 40}
    server.add(*(fake.reply(ToolCall(f"c{n}", "shot")) for n in range(30)), fake.reply("Done."))
    result = await connect(fake, **settings).run("Go.")
    sent = [images_in(request.json) for request in server.requests[1:]]
    assert all(images == files[step + 1 - len(images) : step + 1] != [] for step, images in enumerate(sent))
    assert max(map(len, sent)) in (12, 13) and max(len(request.body) for request in server.requests) <= 1_400_000
    assert len({images[0] for images in sent}) <= 6
    again = await connect(fake, **settings).render(Conversation(result.conversation.entries[:-1]))
    assert again.body == server.requests[-1].json


async def test_text_takes_its_share_of_the_request_limit(render):
    chat = returned(*[Media.from_bytes(png(length=75_000))] * 9)
    chat.append(Message("user", "ż" * 250_000))
    body, _ = await render(chat, max_request_bytes=1_000_000)
    assert len(json.dumps(body, ensure_ascii=False).encode()) <= 1_000_000 and images_in(body)


@pytest.mark.parametrize("name", ["anthropic_messages", "bedrock_converse"])
async def test_bound_reasoning_after_a_described_image_is_dropped_even_in_the_open_exchange(name, connect, server):
    fake = load(name)
    options = {"profile": {"max_images": 4, "binds_reasoning": True}}
    server.add(*(fake.reply(Signed(f"sig{n}"), ToolCall(f"c{n}", "shot")) for n in range(6)), fake.reply("Done."))
    result = await connect(fake, tools=[Tool(name="shot", handler=lambda: picture())], options=options).run("Go.")
    sent = [re.findall(r"sig(\d)", request.body.decode()) for request in server.requests]
    assert sent[4:] == [["0", "1", "2", "3"], ["0"], ["0", "5"]]
    assert "reasoning_dropped" in {repair.code for repair in result.repairs}


async def test_a_text_only_model_gets_descriptions_captions_and_text_files(render):
    table = Media.from_bytes(b"a,b", filename="t.csv")
    chat = attached(picture(stash={"caption": "A red door."}), pdf(), table)
    body, _ = await render(chat, max_images=0, max_documents=0)
    assert str(body).count("Not shown") == 2 and "a,b" in str(body)
    assert "A red door." in str((await render(chat, {"unsupported_media": "fallback-stash"}, max_images=0))[0])
    with pytest.raises(UnsupportedMediaError, match="takes no images"):
        await render(chat, THROW, max_images=0)


async def test_an_override_sees_the_original_even_for_a_text_only_model(fake, connect):
    @hookimpl
    def render_media(media):
        return [f"{len(media.data)} bytes read"]

    agent = connect(fake, plugins=[render_media], options={"profile": {"max_images": 0, "max_image_bytes": 9}})
    assert f"{len(PNG)} bytes read" in str((await agent.render(attached(picture()))).body)


async def test_an_address_in_googles_storage_goes_only_to_gemini(fake, render):
    chat = returned(Media.from_url("gs://bucket/door.png"))
    is_gemini = fake is load("gemini")
    body, codes = await render(chat, family="gemini" if is_gemini else "claude")
    assert ("gs://bucket" in str(body), "media_replaced" in codes) == (is_gemini, not is_gemini)


@pytest.mark.parametrize("identity", [None, "peer"])
async def test_media_from_a_tool_raises_only_if_throw_is_asked_for_by_name(identity, render):
    chat = Conversation([Message("user", "Go."), ToolCall("c", "plot", identity=identity), ToolResult("c", SVG)])
    assert "media_replaced" in (await render(chat))[1]
    for history, options in ((chat, THROW), (attached(SVG), None)):
        with pytest.raises(UnsupportedMediaError, match=r"plot\.svg"):
            await render(history, options)


@pytest.mark.parametrize(
    "copied",
    [
        copy.deepcopy,
        lambda options: pickle.loads(pickle.dumps(options)),
        lambda options: attrs.evolve(options, stream=False),
        lambda options: options.merged({"stream": False}),
    ],
)
def test_a_copy_of_the_options_knows_whether_throw_was_asked_for(copied):
    assert [is_throw_explicit(copied(Options(**given))) for given in ({}, THROW)] == [False, True]


@pytest.mark.parametrize("asked", [{}, THROW])
async def test_a_fallback_model_inherits_whether_throw_was_asked_for(asked, connect, server):
    first = load("openai_chat")
    second = load("anthropic_messages")

    @hookimpl
    def render_media(request):
        return ["A plot."] if request.battery == "openai-chat" else None

    fallback = Fallback((second.MODEL, {"base_url": server.url, "api_key": KEY, "stream": False}))
    server.add(first.failure("overload"), second.reply("Fine."))
    run = connect(first, options=asked, plugins=[fallback, render_media]).run("So?", conversation=returned(SVG))
    if asked:
        with pytest.raises(UnsupportedMediaError):
            await run
    else:
        assert (await run).text == "Fine."
