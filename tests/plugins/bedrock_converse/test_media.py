import base64

import pytest

from adk_core import Conversation, Media, Message, ToolCall, ToolResult, UnsupportedMediaError, hookimpl
from tests.fakes import PNG
from tests.fakes import bedrock_converse as fake
from tests.histories import pdf, picture
from tests.pictures import png


def showing(*media, text="Look."):
    return [Message("user", text, attachments=media)]


def returning(*content, **traits):
    calls = [ToolCall("c1", "get"), ToolCall("c2", "get")]
    return [Message("user", "Go."), *calls, ToolResult("c1", content, **traits), ToolResult("c2", "plain")]


def inside(body):
    return {kind for result in fake.find(body, "toolResult") for block in result["content"] for kind in block}


async def test_an_image_and_a_document_are_sent_as_their_bytes(render):
    body, repairs = await render(showing(picture(), pdf("notes.pdf")))
    assert fake.find(body, "image") == [{"format": "png", "source": {"bytes": base64.b64encode(PNG).decode()}}]
    assert [(each["format"], each["name"]) for each in fake.find(body, "document")] == [("pdf", "notes")]
    assert not repairs


@pytest.mark.parametrize(
    ("make", "holders"), [(picture, {"claude", "nova", "llama"}), (pdf, {"claude", "llama", "mistral"})]
)
async def test_media_is_inside_a_result_or_follows_all_the_results(make, holders, family, render):
    media = make()
    body, repairs = await render(returning(media), family, profile={"max_images": 20})
    assert len(fake.find(body, media.kind)) == 1
    assert (media.kind in inside(body)) == (family in holders) == ("media_moved" not in repairs)


async def test_a_result_marked_as_an_error_holds_only_text(render):
    body, _ = await render(returning(picture(), pdf(), is_error=True, trusted=True))
    assert inside(body) == {"text"} and fake.find(body, "image") and fake.find(body, "document")


async def test_a_document_without_words_gets_a_filler(render):
    body, repairs = await render(showing(pdf(), text=""))
    assert (fake.find(body, "text"), repairs) == (["."], {"filler_added"})


async def test_document_names_are_made_plain_and_unique(render):
    filenames = ["a.pdf", "a (2).pdf", "a.pdf", "Café  <menu>_v1.2.pdf", "日本.pdf"]
    body, repairs = await render(showing(*map(pdf, filenames)))
    names = [document["name"] for document in fake.find(body, "document")]
    assert (names, repairs) == (["a", "a (2)", "a (3)", "Cafe menu v1 2", "document"], {"document_renamed"})


@pytest.mark.parametrize("filename", ["clip.mp4", "clip.wav"])
async def test_claude_takes_no_video_or_audio(filename, render):
    with pytest.raises(UnsupportedMediaError, match=filename):
        await render(showing(Media.from_bytes(b"data", filename=filename)))


@pytest.mark.parametrize(
    ("model", "filename"), [("amazon.nova-lite-v1:0", "clip.mp4"), ("mistral.voxtral-mini-3b-2507", "clip.wav")]
)
async def test_video_and_audio_go_to_the_models_that_take_them(model, filename, render):
    clip = Media.from_bytes(b"data", filename=filename)
    body, _ = await render(returning(clip), model)
    assert fake.find(body, clip.kind) == [{"format": filename[-3:], "source": {"bytes": "ZGF0YQ=="}}]
    assert inside(body) == {"text"}


async def test_only_nova_is_sent_an_s3_address(render):
    stored = showing(Media.from_url("s3://bucket/cat.png"))
    body, _ = await render(stored, "nova")
    assert fake.find(body, "image")[0]["source"] == {"s3Location": {"uri": "s3://bucket/cat.png"}}
    with pytest.raises(UnsupportedMediaError, match="by URL"):
        await render(stored)


@pytest.mark.parametrize(
    "media",
    [
        Media.from_url("https://example.com/cat.png"),
        Media.from_file_id("s3://bucket/cat.png", mime_type="image/png", provider="openai"),
        Media.from_bytes(b"BM", mime_type="image/bmp"),
    ],
)
async def test_web_addresses_others_file_ids_and_unknown_formats_are_unsupported(media, render):
    with pytest.raises(UnsupportedMediaError):
        await render(showing(media), "nova")


async def test_text_that_has_no_format_is_sent_as_text(render):
    body, repairs = await render(showing(Media.from_bytes(b"print(1)", mime_type="text/x-python")))
    assert (fake.find(body, "text"), repairs) == (["Look.", "print(1)"], {"media_replaced"})


@pytest.mark.parametrize(("filename", "limit"), [("big.png", 3_750_000), ("big.pdf", 4_500_000)])
async def test_media_over_the_size_limit_is_unsupported(filename, limit, render, no_pillow):
    files = [png(length=size) if "png" in filename else bytes(size) for size in (limit, limit + 1)]
    fits, too_large = (Media.from_bytes(data, filename=filename) for data in files)
    body, _ = await render(showing(fits, too_large), unsupported_media="synthetic-description")
    assert len(fake.find(body, fits.kind)) == 1
    with pytest.raises(UnsupportedMediaError, match=f"{limit:,}"):
        await render(showing(too_large))


@pytest.mark.parametrize(
    ("order", "kept"), [("i" * 20, (20, 0)), ("i" * 23, (20, 0)), ("i" + "d" * 7, (1, 5)), ("ddd" + "i" * 19, (19, 1))]
)
async def test_past_the_counts_the_oldest_media_is_described(order, kept, render):
    media = [picture() if letter == "i" else pdf(f"n{n}.pdf") for n, letter in enumerate(order)]
    body, repairs = await render(returning(*media[:2]) + showing(*media[2:]))
    names = [document["name"] for document in fake.find(body, "document")]
    assert (len(fake.find(body, "image")), len(names)) == kept
    assert names == [f"n{n}" for n, letter in enumerate(order) if letter == "d"][-5:][-kept[1] :]
    described = sum("Not shown" in text for text in fake.find(body, "text"))
    assert described == len(order) - sum(kept) and ("media_replaced" in repairs) == bool(described)


async def test_the_limits_count_what_an_override_really_sends(render):
    class Pages:
        @hookimpl
        async def render_media(self, media, proceed):
            return [*await proceed(media=picture())] * 25

    body, _ = await render(showing(pdf()), plugins=[Pages()])
    assert len(fake.find(body, "image")) == 20


@pytest.mark.parametrize("options", [{}, {"model_family": "mistral"}])
async def test_voxtral_takes_audio_behind_an_arn(options, bedrock):
    agent = bedrock("arn:aws:sagemaker:us-east-1:123456789012:endpoint/voxtral-mini", **options)
    rendered = await agent.render(Conversation(showing(Media.from_bytes(b"data", filename="clip.wav"))))
    assert fake.find(rendered.body, "audio") == [{"format": "wav", "source": {"bytes": "ZGF0YQ=="}}]
