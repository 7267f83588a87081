"""`sgdcurves embed`: its bookkeeping with a stand-in encoder, and then real models."""

import json
import os
import shutil
import sys
import weakref
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from feature_files import extra, idx_bytes

import sgdcurves as sg
from sgdcurves.cli.output import locked
from sgdcurves.heads.embedding import examples, journal, run
from sgdcurves.heads.embedding.encoders import ImageEncoder
from sgdcurves.heads.embedding.images import find_images
from sgdcurves.heads.files.readers import read_parts

SERVED_MODEL = "facebook/dinov2-small"
STOPS = KeyboardInterrupt, SystemExit  # cyclopts may turn the first into the second
SHADES = np.arange(30, dtype=np.uint8)  # each image is one flat shade, whose label is shade % 3


class MeanColour:
    """An encoder whose features show which image made them."""

    device, pooling, probe = "cpu", "cls", np.ones(3, np.float32)
    recipe = {"model": "mean colour", "pooling": pooling}  # noqa: RUF012

    def __init__(self):
        self.seen, self.stop_after = 0, None

    def __call__(self, images):
        if self.seen == self.stop_after:
            raise KeyboardInterrupt
        self.seen += len(images)
        return np.array([np.asarray(image).mean((0, 1)) for image in images], np.float32)


@pytest.fixture(scope="module")
def pillow():
    return extra("PIL.Image")


@pytest.fixture
def encoder(pillow, monkeypatch):
    stand_in = MeanColour()
    monkeypatch.setattr(run, "ImageEncoder", lambda *settings: stand_in)
    return stand_in


@pytest.fixture
def photos(pillow, tmp_path):
    return class_folders(pillow, tmp_path / "photos", SHADES)


def class_folders(pillow, root, shades):
    for shade in shades:
        (root / str(shade % 3)).mkdir(parents=True, exist_ok=True)
        pillow.new("L", (5, 7), int(shade)).save(root / str(shade % 3) / f"{shade:02}.PNG")
    return root


def stack(shades, *shape):
    return np.broadcast_to(shades.reshape(-1, *[1] * len(shape)), (len(shades), *shape))


def shades_in(pair):
    """The images that a pair of features and labels came from, if each has its own label."""
    shades = pair[0][:, 0].astype(int)
    np.testing.assert_array_equal(pair[1].astype(int), shades % 3)
    return shades.tolist()


def interrupted(command, encoder, *arguments):
    encoder.seen, encoder.stop_after = 0, 8
    with pytest.raises(STOPS):
        command("embed", *arguments, "--batch", 4)
    encoder.seen, encoder.stop_after = 0, None


def test_unreadable_images_are_named_and_the_labels_stay_aligned(command, encoder, photos):
    (photos / "0/00.PNG").write_bytes(b"")
    (photos / "0/03.PNG").write_bytes((photos / "0/03.PNG").read_bytes()[:45])
    (photos / "1/13.PNG").write_text("<html>")
    (photos / "1/notes.txt").write_text("not an image")
    (photos / "1/._13.PNG").write_text("macOS keeps these")
    done = command("embed", photos, "--batch", 2)
    assert done.status == 0
    for name in "0/00.PNG", "0/03.PNG", "1/13.PNG":
        assert f"Skipped {name}" in done.out
    assert "Left out 1 of the files" in done.out
    shades = shades_in(sg.read_features("features"))
    assert sorted(shades) == sorted({*range(30)} - {0, 3, 13})
    with np.load("features/features.npz") as file:
        assert file["source"].tolist() == [f"{shade % 3}/{shade:02}.PNG" for shade in shades]
    assert [path.name for path in Path("features").iterdir()] == ["features.npz"]


def test_train_and_test_folders_stay_apart(command, encoder, pillow, tmp_path):
    class_folders(pillow, tmp_path / "set/val", SHADES[:6])
    class_folders(pillow, tmp_path / "set/train", SHADES[6:])
    report = json.loads(command("embed", "set", "--json").out)
    assert (report["rows"], report["test_rows"], report["classes"]) == (24, 6, 3)
    train, test = read_parts("features")
    assert sorted(shades_in(train)) == [*range(6, 30)]
    assert sorted(shades_in(test)) == [*range(6)]


@pytest.mark.parametrize("shape", [(8, 8), (8, 8, 1), (8, 8, 3), (3, 8, 8)])
def test_shards_are_read_in_their_natural_order(command, encoder, shape):
    Path("shards").mkdir()
    for part, shades in enumerate(np.split(SHADES, 15)):
        np.savez_compressed(f"shards/part{part}.npz", X=stack(shades, *shape), Y=shades % 3)
    assert command("embed", "shards", "--batch", 7).status == 0
    assert shades_in(sg.read_features("features")) == [*range(30)]
    assert command("embed", "shards/part3.npz", "shards/part0.npz", "--out", "two").status == 0
    assert shades_in(sg.read_features("two")) == [6, 7, 0, 1]


def test_classes_and_a_limit_keep_each_share(command, encoder):
    Path("idx").mkdir()
    for part, shades in ("train", SHADES[:24]), ("t10k", SHADES[24:]):
        Path(f"idx/{part}-images-idx3-ubyte").write_bytes(idx_bytes(stack(shades, 4, 4)))
        Path(f"idx/{part}-labels-idx1-ubyte").write_bytes(idx_bytes(shades % 3))
    assert command("embed", "idx", "--keep-classes", "0,2", "--limit", 10).status == 0
    train, test = read_parts("features")
    assert max(shades_in(train)) < 24 <= min(shades_in(test))
    assert (np.bincount(train[1]).tolist(), np.bincount(test[1]).tolist()) == ([4, 0, 4], [1, 0, 1])


def test_an_interrupted_run_goes_on_and_gives_the_same_file(command, encoder, photos):
    (photos / "0/03.PNG").write_bytes(b"")
    command("embed", photos, "--out", "whole")
    encoder.seen, encoder.stop_after = 0, 7
    with pytest.raises(STOPS):
        command("embed", photos, "--batch", 4)
    with pytest.raises(sg.InputError, match="unfinished; run its embed command again"):
        sg.read_features("features")
    with Path("features/features.unfinished/rows").open("ab") as file:
        file.write(b"half a row, from a killed run")
    encoder.seen, encoder.stop_after = 0, None
    report = json.loads(command("embed", photos.rename("moved"), "--json").out)
    assert (report["resumed_after"], encoder.seen, [*report["skipped"]]) == (8, 22, ["0/03.PNG"])
    assert Path("features/features.npz").read_bytes() == Path("whole/features.npz").read_bytes()


def test_another_job_is_never_joined_to_an_unfinished_one(command, encoder, photos, pillow):
    interrupted(command, encoder, photos)
    assert "differs in its images" in command("embed", photos, "--limit", 20).err
    assert "differs in its model" in command("embed", photos, "--model", "other").err
    shutil.copytree(photos, "edited")
    pillow.new("L", (5, 7), 99).save("edited/0/00.PNG")
    assert "differs in its images" in command("embed", "edited").err
    encoder.probe = -encoder.probe
    assert "differs in its model's weights" in command("embed", photos).err
    Path("features/features.unfinished/rows").write_bytes(b"")
    assert "damaged; add --overwrite" in command("embed", photos).err
    assert command("embed", photos, "--overwrite").status == 0
    assert sorted(shades_in(sg.read_features("features"))) == [*range(30)]


def test_finished_features_are_replaced_only_when_asked_and_only_whole(command, encoder, photos):
    command("embed", photos, "--limit", 6)
    assert "add --overwrite" in command("embed", photos).err
    interrupted(command, encoder, photos, "--overwrite")
    assert len(shades_in(sg.read_features("features"))) == 6
    assert command("embed", photos).status == 0
    assert (len(shades_in(sg.read_features("features"))), encoder.seen) == (30, 22)


def test_two_runs_cannot_share_a_folder(command, encoder, photos):
    interrupted(command, encoder, photos)
    with locked(Path("features/features.npz")):
        assert "another command is writing" in command("embed", photos).err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent", "cannot read absent"),
        ("photos/0", "no class folders"),
        (".", "all in 'photos'"),
        ("photos --keep-classes 9", "the labels are '0', '1', '2'"),
        ("photos --batch 0", "--batch must be at least 1"),
        ("photos --limit 2.5", "--limit must be a whole number"),
        ("floats.npz", "save them as uint8"),
        ("flat.npz", "reshape it"),
    ],
)
def test_bad_input_gets_one_line(command, encoder, photos, arguments, message):
    np.savez("floats.npz", x=stack(SHADES, 4, 4) / 255, y=SHADES % 3)
    np.savez("flat.npz", x=stack(SHADES, 3072), y=SHADES % 3)
    done = command("embed", *arguments.split())
    assert (done.status, done.err.count("\n")) == (2, 1)
    assert message in done.err
    assert not Path("features").exists()


def test_images_that_are_all_unreadable_can_be_mended(command, encoder, photos, pillow):
    for path in photos.glob("*/*"):
        path.write_bytes(b"")
    assert "none of the training images can be read" in command("embed", photos).err
    assert command("embed", class_folders(pillow, photos, SHADES)).status == 0


def test_a_missing_extra_names_its_install_command(command, monkeypatch):
    np.savez("a.npz", x=stack(SHADES, 4, 4), y=SHADES % 3)
    monkeypatch.setitem(sys.modules, "torch", None)
    assert 'pip install ".[embed]"' in command("embed", "a.npz").err


def test_images_are_decoded_as_a_viewer_shows_them(pillow, tmp_path):
    def decoded(image, name, **options):
        image.save(tmp_path / name, **options)
        return examples.from_file(tmp_path / name)

    deep = pillow.fromarray(np.full((2, 2), 0x8000, np.uint16))
    assert decoded(deep, "deep.png").getpixel((0, 0)) == (128, 128, 128)
    assert decoded(pillow.new("RGBA", (2, 2)), "clear.png").getpixel((0, 0)) == (255, 255, 255)
    turned = pillow.Exif()
    turned[0x0112] = 6
    assert decoded(pillow.new("CMYK", (4, 2)), "turned.jpg", exif=turned).size == (2, 4)
    with pytest.raises(examples.UnreadableError, match="over 100 times"):
        decoded(pillow.new("L", (1, 500)), "strip.png")


@pytest.mark.parametrize(
    ("name", "kind", "white"),
    [
        *(("png", np.uint16, white) for white in (255, 4095, 65_535)),
        *(("tif", np.int32, white) for white in (255, 65_535, 2**31 - 1)),
        *(("tif", np.float32, white) for white in (1, 255, 1e9)),
    ],
)
def test_deep_images_keep_their_shades(pillow, tmp_path, name, kind, white):
    ramp = np.arange(256).reshape(16, 16)
    for label, shades in ("dark", ramp // 16), ("light", ramp):
        (tmp_path / label).mkdir()
        pillow.fromarray((shades * white / 255).astype(kind)).save(tmp_path / label / f"a.{name}")
    images = find_images([tmp_path])
    for number, shades in enumerate([ramp // 16, ramp]):
        np.testing.assert_allclose(np.asarray(images.read(number))[..., 1], shades, atol=1)


@pytest.mark.parametrize("ink", [0, 255])
@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_a_drawing_on_a_clear_ground_stays_visible(pillow, tmp_path, ink, mode):
    pixels = np.full((4, 4, 4), ink, np.uint8)
    pixels[..., 3] = 255 * np.eye(4)
    pillow.fromarray(pixels).convert(mode).save(tmp_path / "a.png")
    found = np.asarray(examples.from_file(tmp_path / "a.png"))[..., 0]
    np.testing.assert_allclose(found, np.where(np.eye(4), ink, 255 - ink), atol=1)


def test_file_names_reach_tables_whole_and_the_terminal_escaped(
    command, encoder, photos, monkeypatch
):
    monkeypatch.setattr("sgdcurves.heads.command._write_report", lambda *_: None)
    (photos / "0/\x1b[2J.png").write_bytes(b"")
    done = command("embed", photos)
    assert r"Skipped 0/\x1b[2J.png" in done.out
    assert "\x1b" not in done.out + done.err
    assert command("probe", "features").status == 0
    table = pd.read_csv("results/doubtful.csv")
    assert sorted(table.file) == sorted(f"{shade % 3}/{shade:02}.PNG" for shade in SHADES)
    assert table.label.tolist() == [int(name[0]) for name in table.file]


@pytest.fixture(scope="module")
def transformers(pillow):
    extra("torch").set_num_threads(1)
    return extra("transformers")


@pytest.fixture
def tiny(transformers, tmp_path):
    """Saves a small untrained model of a family, and returns its folder and the network."""
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    sizes |= {"num_hidden_layers": 1, "image_size": 16, "patch_size": 8}

    def save(build):
        extra("torch").manual_seed(0)
        network = build(sizes).eval()
        network.save_pretrained(tmp_path / "tiny")
        processor = {"image_processor_type": "ViTImageProcessor", "size": 16}
        (tmp_path / "tiny/preprocessor_config.json").write_text(json.dumps(processor))
        return str(tmp_path / "tiny"), network

    return save


def by_hand(transformers, model, network, images):
    processor = transformers.AutoImageProcessor.from_pretrained(model)
    with extra("torch").no_grad():
        return network(**processor(images=images, return_tensors="pt"))


def test_a_pooler_is_used_only_if_the_checkpoint_has_it(transformers, tiny, pillow):
    images = [pillow.new("RGB", (9, 9), colour) for colour in ("red", "blue")]
    model, network = tiny(lambda sizes: transformers.ViTModel(transformers.ViTConfig(**sizes)))
    output = by_hand(transformers, model, network, images)
    np.testing.assert_allclose(ImageEncoder(model, "auto", "cpu", 1)(images), output[1], atol=1e-6)
    np.testing.assert_allclose(
        ImageEncoder(model, "cls", "cpu", 1)(images), output[0][:, 0], atol=1e-6
    )

    classifier = transformers.ViTForImageClassification
    model, network = tiny(lambda sizes: classifier(transformers.ViTConfig(**sizes)))
    output = by_hand(transformers, model, network.vit, images)
    np.testing.assert_allclose(
        ImageEncoder(model, "auto", "cpu", 1)(images), output[0][:, 0], atol=1e-6
    )
    with pytest.raises(sg.InputError, match="no trained pooler"):
        ImageEncoder(model, "pooler", "cpu", 1)


def test_a_model_for_images_and_text_gives_its_vision_half(transformers, tiny, pillow):
    def clip(sizes):
        text = {
            key: value for key, value in sizes.items() if key not in ("image_size", "patch_size")
        }
        return transformers.CLIPModel(
            transformers.CLIPConfig(text_config=text, vision_config=sizes)
        )

    images, (model, network) = [pillow.new("RGB", (9, 9), "red")], tiny(clip)
    expected = by_hand(transformers, model, network.vision_model, images).pooler_output
    np.testing.assert_allclose(ImageEncoder(model, "auto", "cpu", 1)(images), expected, atol=1e-6)


def test_a_patch_is_not_taken_for_a_cls_token(transformers, tiny, pillow):
    images = [pillow.linear_gradient("L").convert("RGB")]
    model, network = tiny(lambda sizes: transformers.IJepaModel(transformers.IJepaConfig(**sizes)))
    expected = by_hand(transformers, model, network, images).last_hidden_state.mean(1)
    np.testing.assert_allclose(ImageEncoder(model, "auto", "cpu", 1)(images), expected, atol=1e-6)
    with pytest.raises(sg.InputError, match="no CLS token"):
        ImageEncoder(model, "cls", "cpu", 1)


def test_no_row_is_mapped_when_the_journal_is_removed(command, encoder, photos, monkeypatch):
    mapped, rows, alive = [], journal.Journal.rows, []

    def watched(self):
        mapped.append(weakref.ref(array := rows(self)))
        return array

    monkeypatch.setattr(journal.Journal, "rows", watched)
    monkeypatch.setattr(
        journal.shutil, "rmtree", lambda *_, **__: alive.extend(m() for m in mapped)
    )
    assert command("embed", photos).status == 0
    assert alive == [None]


def test_encoders_that_cannot_work_are_refused(transformers, tiny, tmp_path):
    def masking(sizes):
        return transformers.ViTMAEModel(transformers.ViTMAEConfig(**sizes | {"patch_size": 2}))

    with pytest.raises(sg.InputError, match="same features twice"):
        ImageEncoder(tiny(masking)[0], "auto", "cpu", 1)
    model, _ = tiny(lambda sizes: transformers.ViTModel(transformers.ViTConfig(**sizes)))
    with pytest.raises(sg.InputError, match="cannot use the device 'cuda:99'"):
        ImageEncoder(model, "auto", "cuda:99", 1)
    config = Path(model, "config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"num_hidden_layers": 2}))
    with pytest.raises(sg.InputError, match="no trained weights"):
        ImageEncoder(model, "auto", "cpu", 1)
    with pytest.raises(sg.InputError, match=r"cannot load .* as a vision model"):
        ImageEncoder(str(tmp_path), "auto", "cpu", 1)


@pytest.fixture(scope="module")
def served(transformers):
    try:
        return transformers.AutoModel.from_pretrained(SERVED_MODEL)
    except OSError as error:
        (pytest.fail if os.environ.get("SGDCURVES_FULL_TESTS") else pytest.skip)(str(error))


def test_the_paper_s_pipeline_from_images_to_curves(command, transformers, served, fashion_mnist):
    embed = "embed", fashion_mnist, "--model", SERVED_MODEL, "--keep-classes", "1,7,8"
    embed += "--device", "cpu", "--threads", 1
    assert command(*embed, "--limit", 42).status == 0
    (x, y), (x_test, _) = read_parts("features")
    assert (x.shape, x_test.shape) == ((36, 384), (6, 384))

    with np.load("features/features.npz") as file:
        numbers = file["source"][[0, -1]]
    source = find_images([fashion_mnist])
    expected = by_hand(transformers, SERVED_MODEL, served, [source.read(n) for n in numbers])
    np.testing.assert_allclose(x[[0, -1]], expected.pooler_output, atol=1e-3)
    np.testing.assert_array_equal(y[[0, -1]], source.labels[numbers])

    for labels in "real", "teacher":
        model = sg.Features(x, y, labels, test=1 / 3, components=4)
        runs = sg.simulate(model, sg.SGD(lr=1.0), until=100, seeds=2, threads=1)
        assert runs.error.isel(alpha=-1).mean() < 1 / 3  # half of chance

    for out in "once", "twice":
        assert command(*embed, "--limit", 3, "--out", out).status == 0
    assert Path("once/features.npz").read_bytes() == Path("twice/features.npz").read_bytes()
