"""Each family of models, at a tiny size with random weights, against its library's own call."""

from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image

from features.encoder import Encoder
from storage.errors import InputError
from storage.frames.sources import Frame

SIDE = 32
TINY = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 32,
}
VISION = TINY | {"image_size": SIDE, "patch_size": 8}
TEXT = TINY | {"vocab_size": 8, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 2}
TOWERS = {"vision_config": VISION, "text_config": TEXT}
STAGES = {"depths": [1, 1], "hidden_sizes": [8, 16], "num_stages": 2}
SWIN = {"image_size": SIDE, "embed_dim": 8, "depths": [1, 1], "num_heads": [1, 2], "window_size": 4}


def class_token(model, pixels):
    return model(pixels).last_hidden_state[:, 0]


def pooled(model, pixels):
    return model(pixels).pooler_output.flatten(1)


def image_features(model, pixels):
    found = model.get_image_features(pixels)
    return getattr(found, "pooler_output", found)


def unmasked(model, pixels):
    model.config.mask_ratio = 0.0
    return class_token(model, pixels)


FAMILIES = {
    "vit_mae": (VISION, unmasked),
    "deit": (VISION, class_token),
    "dinov2_with_registers": (VISION | {"num_register_tokens": 3}, pooled),
    "beit": (VISION, pooled),
    "clip": (TOWERS | {"projection_dim": 12}, image_features),
    "clip_vision_model": (VISION, pooled),
    "siglip": (TOWERS, image_features),
    "ijepa": (VISION, lambda model, pixels: model(pixels).last_hidden_state.mean(1)),
    "swin": (SWIN, pooled),
    "convnext": (STAGES, pooled),
}


def saved(folder, family, settings, *, shard="1GB", **processing):
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(
        transformers.AutoConfig.for_model(family, **settings)
    )
    model.save_pretrained(folder, max_shard_size=shard)
    processor = transformers.ViTImageProcessor(size={"height": SIDE, "width": SIDE}, **processing)
    processor.save_pretrained(folder)
    return model.eval(), processor


def ours(checkpoint, model, frames, **changes):
    found = checkpoint(model, image_size=changes.pop("image_size", SIDE))
    encoder = Encoder(replace(found.spec, **changes), found.files, torch.device("cpu"))
    return np.concatenate([batch for batch, _ in encoder.encode(frames)])


@pytest.fixture
def small(frames, tmp_path):
    """Two frames that need no resizing, so that only the models are compared."""
    paths = [tmp_path / f"{number}.png" for number in range(2)]
    for frame, path in zip(frames, paths, strict=False):
        Image.open(frame.path).resize((SIDE, SIDE)).save(path)
    return [Frame(str(path)) for path in paths]


def pixels_of(processor, frames):
    return processor([Image.open(frame.path) for frame in frames], return_tensors="pt").pixel_values


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_a_family_gives_its_documented_embedding(checkpoint, small, tmp_path, family):
    settings, documented = FAMILIES[family]
    model, processor = saved(tmp_path, family, settings)
    expected = documented(model, pixels_of(processor, small))
    np.testing.assert_allclose(
        ours(checkpoint, f"transformers:{tmp_path}", small), expected, atol=1e-4
    )


@pytest.mark.parametrize(
    "options", [{"do_normalize": False}, {"do_rescale": False}, {"shard": "8KB"}]
)
@torch.no_grad()
def test_a_folders_own_preprocessing_and_shards_are_followed(checkpoint, small, tmp_path, options):
    model, processor = saved(tmp_path, "vit", VISION, **options)
    assert (tmp_path / "model.safetensors").exists() != ("shard" in options)
    expected = class_token(model, pixels_of(processor, small))
    np.testing.assert_allclose(
        ours(checkpoint, f"transformers:{tmp_path}", small), expected, atol=1e-4
    )


@torch.no_grad()
def test_a_middle_layer_averages_patches_and_no_register(checkpoint, small, tmp_path):
    model, processor = saved(
        tmp_path, "dinov2_with_registers", FAMILIES["dinov2_with_registers"][0]
    )
    patches = model(pixels_of(processor, small), output_hidden_states=True).hidden_states[1][
        :, -16:
    ]
    found = ours(checkpoint, f"transformers:{tmp_path}", small, layers=(1,))
    np.testing.assert_allclose(found, torch.layer_norm(patches, [16]).mean(1), atol=1e-4)


def test_a_model_with_no_known_image_embedding_is_refused(checkpoint, small, tmp_path):
    saved(tmp_path, "bert", TINY | {"vocab_size": 8})
    with pytest.raises(InputError, match="gives no known image embedding"):
        ours(checkpoint, f"transformers:{tmp_path}", small)


@pytest.mark.parametrize(
    ("name", "arguments", "size"),
    [
        (
            "levit_128s",
            {"embed_dim": (16, 32, 48), "depth": (1, 1, 1), "num_heads": (1, 1, 1)},
            224,
        ),
        ("caformer_s18", {}, SIDE),
    ],
)
@torch.no_grad()
def test_a_shared_timm_model_loses_its_whole_classifier(
    checkpoint, small, tmp_path, name, arguments, size
):
    model = timm.create_model(name, **arguments).eval()
    timm.models.save_for_hf(model, tmp_path, model_args=arguments, safe_serialization=True)
    model.reset_classifier(0)
    whole = {"input_size": (3, size, size), "crop_pct": 1.0}
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model) | whole)
    expected = model(torch.stack([transform(Image.open(frame.path)) for frame in small]))
    np.testing.assert_allclose(
        ours(checkpoint, f"hf-hub:{tmp_path}", small, image_size=size), expected, atol=1e-4
    )


def test_a_timm_model_is_the_same_under_its_hub_name(checkpoint, small):
    names = ("resnet18.a1_in1k", "hf-hub:timm/resnet18.a1_in1k")
    np.testing.assert_array_equal(*(ours(checkpoint, name, small) for name in names))
