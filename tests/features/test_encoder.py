import json
import socket
from dataclasses import replace

import huggingface_hub
import numpy as np
import pytest
import timm
import torch
from PIL import Image, ImageDraw, ImageEnhance, ImageOps
from safetensors.torch import load_file, save_file

from features import pixels
from features.checkpoints import find_checkpoint
from features.encoder import Encoder
from features.weights import HubError
from flows.config.settings import Features
from flows.planning.encoders import published_checkpoint
from storage.errors import InputError
from storage.frames.sources import Frame

CPU = torch.device("cpu")


def encode(found, frames, **changes):
    encoder = Encoder(replace(found.spec, **changes), found.files, CPU)
    return np.concatenate([batch for batch, _ in encoder.encode(frames)])


def as_frames(folder, *images):
    for number, image in enumerate(images):
        image.save(folder / f"{number}.png")
    return [Frame(str(folder / f"{number}.png")) for number in range(len(images))]


def apart(pair):
    return np.linalg.norm(pair[0] - pair[1]) / np.linalg.norm(pair[0])


def test_embeddings_are_timms_own_of_the_whole_frame(checkpoint, frames):
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    whole = {"input_size": (3, 64, 64), "crop_pct": 1.0, "crop_mode": "squash"}
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model) | whole)
    with torch.no_grad():
        expected = model(torch.stack([transform(Image.open(frame.path)) for frame in frames[:6]]))
    np.testing.assert_allclose(encode(checkpoint(), frames[:6]), expected, atol=1e-4)


def test_a_hub_model_gives_the_class_token_of_transformers_own_pipeline(checkpoint, frames):
    from transformers import AutoImageProcessor, AutoModel

    name = "google/vit-base-patch16-224"
    given = AutoImageProcessor.from_pretrained(name)(
        Image.open(frames[0].path), return_tensors="pt"
    )
    with torch.no_grad():
        expected = AutoModel.from_pretrained(name)(**given).last_hidden_state[:, 0]
    ours = encode(checkpoint(f"transformers:{name}", image_size=224), frames[:1])
    assert torch.cosine_similarity(torch.tensor(ours), expected).item() > 0.999


def test_middle_layers_are_timms_feature_maps_averaged(checkpoint, frames):
    found = checkpoint()
    maps = timm.create_model(found.spec.model, pretrained=True, features_only=True).eval()
    shown = next(pixels.decode_batches([frames[:2]], found.spec, size=64, threads=1)) / 255
    mean, std = (torch.tensor(v).view(3, 1, 1) for v in (found.spec.mean, found.spec.std))
    with torch.no_grad():
        layers = maps((shown - mean) / std)
    expected = [layer.mean((2, 3)) for layer in layers]
    ours = encode(found, frames[:2], layers=(3, "output", 2))
    np.testing.assert_allclose(ours, torch.cat([expected[n] for n in (3, 4, 2)], 1), atol=1e-4)
    with_spread = torch.cat([expected[3], layers[3].std((2, 3), correction=0), expected[4]], 1)
    ours = encode(found, frames[:2], layers=(3, "output"), spread=True)
    np.testing.assert_allclose(ours, with_spread, atol=1e-4)
    centred = encode(found, frames[:2], layers=(2,), centre=True)[:, layers[2].shape[1] :]
    offsets = torch.linspace(-7 / 8, 7 / 8, 8)
    weights = torch.exp(-4.5 * (offsets**2 + offsets[:, None] ** 2))
    np.testing.assert_allclose(
        centred, (layers[2] * weights).sum((2, 3)) / weights.sum(), atol=1e-4
    )
    with pytest.raises(InputError, match=r"cannot give the layers \[9\]"):
        encode(found, [], layers=(9,))


def test_joined_networks_are_appended(checkpoint, frames):
    dino, resnet = checkpoint("transformers:facebook/dinov2-small", image_size=56), checkpoint()
    resnet = replace(resnet, spec=replace(resnet.spec, image_size=56))
    both = replace(dino, spec=replace(dino.spec, joined=(resnet.spec,)), joined=resnet.files)
    parts = [encode(dino, frames[:2], layers=(8, "output")), encode(resnet, frames[:2])]
    assert [part.shape[1] for part in parts] == [768, 512]
    np.testing.assert_allclose(encode(both, frames[:2], layers=(8, "output")), np.hstack(parts))


def test_four_turns_make_a_quarter_turn_count_for_nothing(checkpoint, frames, tmp_path):
    image = Image.open(frames[0].path).resize((64, 64))
    pair = as_frames(tmp_path, image, image.transpose(Image.Transpose.ROTATE_90))
    assert (
        apart(encode(checkpoint(), pair, turns=4)) < 1e-4 < 0.1 < apart(encode(checkpoint(), pair))
    )


def test_a_picture_is_turned_upright_alike_at_any_place_in_its_batch():
    batch = torch.rand(57, 3, 42, 42, generator=torch.Generator().manual_seed(0))
    assert torch.equal(pixels.upright(batch.flip(0)).flip(0), pixels.upright(batch))


def test_a_picture_with_no_brighter_side_is_only_turned():
    (dot := torch.zeros(1, 3, 5, 5))[..., 2, 2] = 1
    assert pixels.upright(dot)[0, 0, 0, 0] == 0


def test_turning_upright_takes_most_of_any_roll_out(checkpoint, frames, tmp_path):
    image = Image.open(frames[0].path)
    pair = as_frames(tmp_path, image, image.rotate(125, Image.Resampling.BICUBIC))
    rolled, upright = (
        apart(encode(checkpoint(), pair, framing="disc", upright=own)) for own in (False, True)
    )
    assert upright < rolled / 2


def test_five_turns_are_a_fifth_of_a_circle_apart():
    y, x = torch.meshgrid(*[torch.linspace(-1, 1, 64)] * 2, indexing="ij")
    spot = torch.exp(-((x - 0.6) ** 2 + y**2) / 0.02)
    turned = pixels.turned(torch.stack([spot, spot.flip(1)])[:, None], 5)[:, 0]
    centres = (turned * torch.complex(x, y)).sum((1, 2)) / turned.sum((1, 2))
    expected = np.outer(np.exp(-2j * np.pi * np.arange(5) / 5), [0.6, -0.6])
    np.testing.assert_allclose(centres, expected.ravel(), atol=1e-3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"turns": 5}, "need framing: disc"),
        ({"spread": True}, "spread needs numbered layers"),
        ({"centre": True}, "centre needs numbered layers"),
        ({"upright": True}, "upright needs framing: disc"),
    ],
)
def test_options_that_could_not_work_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        Features(name="resnet50", **settings)


def test_levelling_takes_the_light_out(checkpoint, frames, tmp_path):
    image = Image.open(frames[0].path)
    pair = as_frames(tmp_path, image, ImageEnhance.Brightness(image).enhance(0.6))
    levelled, plain = (encode(checkpoint(), pair, framing="disc", levelled=on) for on in (1, 0))
    assert apart(levelled) < apart(plain) / 2


@pytest.mark.parametrize("framing", ["masked", "disc"])
def test_text_around_the_picture_is_not_encoded(checkpoint, frames, tmp_path, framing):
    clean = ImageOps.expand(Image.open(frames[0].path).resize((256, 256)), 40)
    named = clean.copy()
    ImageDraw.Draw(named).text((4, 4), "NAME 01:42:07", fill="white", font_size=14)
    pair = as_frames(tmp_path, clean, named)
    assert apart(encode(checkpoint(), pair, framing=framing)) < 1e-4
    assert apart(encode(checkpoint(), pair)) > 0.05


def test_bfloat16_stays_close_and_has_its_own_fingerprint(checkpoint, frames):
    exact, reduced = (
        checkpoint("resnet50.a1_in1k", image_size=224, precision=p) for p in ("float32", "bfloat16")
    )
    pair = [torch.tensor(encode(found, frames[:2])) for found in (exact, reduced)]
    assert not torch.equal(*pair)
    assert torch.cosine_similarity(*pair).min() > 0.999
    assert exact.spec.fingerprint != reduced.spec.fingerprint


def test_the_fingerprint_follows_the_tensors_not_the_file(checkpoint, tmp_path):
    original, copy = checkpoint(), tmp_path / "copy.safetensors"
    weights = load_file(original.file)
    save_file(weights, copy, metadata={"saved": "again"})
    assert checkpoint(weights=copy).spec.fingerprint == original.spec.fingerprint
    save_file(weights | {"bn1.bias": weights["bn1.bias"] + 1e-3}, copy)
    assert checkpoint(weights=copy).spec.fingerprint != original.spec.fingerprint


def test_weights_that_do_not_fit_are_refused_by_name(checkpoint, tmp_path):
    with pytest.raises(InputError, match=r"do not fit resnet34: \d+ tensors missing"):
        encode(checkpoint("resnet34", weights=checkpoint().file), [])
    torch.save({}, tmp_path / "model.pt")
    with pytest.raises(InputError, match=r"model.pt is not a whole safetensors file.*never loaded"):
        checkpoint(weights=tmp_path / "model.pt")
    with pytest.raises(InputError, match="do not exist"):
        checkpoint(weights=tmp_path / "gone.safetensors")


def test_a_hub_architecture_refuses_foreign_weights(checkpoint):
    small = {
        "model_type": "vit",
        "hidden_size": 8,
        "num_attention_heads": 1,
        "num_hidden_layers": 1,
    }
    spec = replace(checkpoint().spec, model="transformers:small", architecture=json.dumps(small))
    with pytest.raises(InputError, match="do not fit transformers:small"):
        Encoder(spec, checkpoint().files, CPU)


@pytest.mark.parametrize(
    ("typed", "meant"), [("resnet_50", "resnet50"), ("resnet50.a1", "resnet50.a1_in1k")]
)
def test_an_unknown_encoder_gets_the_nearest_names(checkpoint, typed, meant):
    with pytest.raises(InputError, match=f"Unknown encoder '{typed}'. Did you mean.*{meant}"):
        checkpoint(typed)


def test_a_hub_out_of_reach_is_an_error_unless_the_weights_are_at_hand(checkpoint, monkeypatch):
    at_hand = checkpoint()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/weights"
        monkeypatch.setattr(huggingface_hub, "hf_hub_url", lambda *_: url)
        assert checkpoint() == at_hand
        with pytest.raises(HubError, match="local safetensors file"):
            checkpoint("resnet10t.c3_in1k")
        with pytest.raises(HubError, match="Cannot get"):
            find_checkpoint(
                at_hand.spec.model, weights=None, image_size=64, precision="float32", hub="latest"
            )


def test_decoding_stays_a_few_batches_ahead(checkpoint, frames):
    asked = []
    batches = (asked.append(n) or frames[:2] for n in range(1000))
    decoded = pixels.decode_batches(batches, checkpoint().spec, size=32, threads=2)
    assert next(decoded).shape == (2, 3, 32, 32)
    assert len(asked) == 3


def test_the_colour_histogram_ignores_the_dark_border():
    image = torch.zeros(1, 3, 8, 8, dtype=torch.uint8)
    image[:, 0, :4] = 255
    assert pixels.colour_histograms(image)[0, 7 * 64] == 1


def test_the_settings_mean_and_std_reach_the_network(frames):
    own = {"mean": (0.2, 0.3, 0.4), "std": (0.5, 0.6, 0.7)}
    features = Features.model_validate(
        {"name": "resnet18.a1_in1k", "image_size": 64, "framing": "whole"} | own
    )
    model = timm.create_model(features.model, pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(64, interpolation="bicubic", crop_pct=1.0, **own)
    with torch.no_grad():
        expected = model(transform(Image.open(frames[0].path))[None])
    found = published_checkpoint(features, "float32")
    np.testing.assert_allclose(encode(found, frames[:1]), expected, atol=1e-4)


def test_running_out_of_memory_halves_the_batch(checkpoint, frames, monkeypatch):
    """A stand-in for a small GPU raises torch's own error."""
    found, sizes, embed = checkpoint(), [], Encoder.embed
    expected = encode(found, frames[:12])

    def on_a_small_card(self, pixels):
        sizes.append(len(pixels))
        if len(pixels) > room:
            raise torch.OutOfMemoryError
        return embed(self, pixels)

    monkeypatch.setattr(Encoder, "embed", on_a_small_card)
    room = 4
    np.testing.assert_allclose(encode(found, frames[:12]), expected, atol=1e-4)
    assert sizes == [12, 6, 3, 3, 3, 3]
    room = 0
    with pytest.raises(InputError, match="too little free memory to encode one frame"):
        encode(found, frames[:2])
