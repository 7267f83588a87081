"""`sgdcurves embed` on texts: small untrained models against pooling by hand, and a real one."""

import itertools
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from feature_files import extra, read_rows

import sgdcurves as sg
from sgdcurves.heads.embedding.encoders import TextEncoder, _has_file
from sgdcurves.heads.embedding.run import TEXT_MODEL
from sgdcurves.heads.files.columns import Picks
from sgdcurves.heads.files.readers import every_part, read_parts

TEXTS = ["b c a b c", "a", "c c", "", "a b c"]
BY_HAND = {
    "cls": lambda states: states[0],
    "mean": lambda states: states.mean(0),
    "max": lambda states: states.max(0),
    "last": lambda states: states[-1],
    "root-mean": lambda states: states.sum(0) / len(states) ** 0.5,
    "weighted-mean": lambda states: np.average(states, 0, np.arange(len(states)) + 1),
}


@pytest.fixture
def bert(tmp_path):
    """A model's folder, and a function that gives the states of one text's tokens, unpadded."""
    torch, transformers, folder = extra("torch"), extra("transformers"), tmp_path / "bert"
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "b", "c"]
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    torch.manual_seed(0)
    config = transformers.BertConfig(vocab_size=8, num_hidden_layers=1, **sizes)
    network = transformers.BertModel(config).eval()
    network.save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(words))

    def states(text):
        numbers = [2, *map(words.index, text.split()), 3]
        return network(torch.tensor([numbers])).last_hidden_state[0].detach().numpy()

    return folder, states


def add_modules(folder, **modules):
    listed = [{"name": "0", "type": "sentence_transformers.models.Transformer", "path": ""}]
    for kind, settings in modules.items():
        listed.append({"name": kind, "type": f"sentence_transformers.models.{kind}", "path": kind})
        (folder / kind).mkdir()
        (folder / kind / "config.json").write_text(json.dumps(settings))
    (folder / "modules.json").write_text(json.dumps(listed))


def encode(folder, texts):
    return TextEncoder(str(folder), "auto", "cpu", 1, 2, None)(texts)


def test_each_pooling_is_the_one_that_it_names(bert):
    folder, states = bert
    for name, pool in BY_HAND.items():
        found = TextEncoder(str(folder), name, "cpu", 1, 2, None)(TEXTS)
        np.testing.assert_allclose(found, [pool(states(text)) for text in TEXTS], atol=1e-5)


def test_and_its_own_layers_prompt_and_limit(bert):
    from safetensors.numpy import save_file

    (folder, states), weight = bert, np.linspace(-1, 1, 24, dtype=np.float32).reshape(3, 8)
    dense = {"activation_function": "torch.nn.modules.activation.Tanh"}
    dense |= {"in_features": 8, "out_features": 3}
    pooling = {"embedding_dimension": 8, "pooling_mode": "cls"}
    add_modules(folder, Pooling=pooling, Dense=dense, Normalize={})
    save_file(
        {"linear.weight": weight, "linear.bias": weight[0, :3]}, folder / "Dense/model.safetensors"
    )
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 5}')
    prompts = {"prompts": {"query": "c "}, "default_prompt_name": "query"}
    (folder / "config_sentence_transformers.json").write_text(json.dumps(prompts))
    row = np.tanh(weight @ states("c b c")[0] + weight[0, :3])
    np.testing.assert_allclose(encode(folder, TEXTS)[0], row / np.linalg.norm(row), atol=1e-5)


def test_a_model_that_lacks_weights_is_refused(bert):
    config = bert[0] / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"num_hidden_layers": 2}))
    with pytest.raises(sg.InputError, match="no trained weights"):
        encode(bert[0], TEXTS)


@pytest.mark.parametrize(
    "lost", ["modules.json", "sentence_bert_config.json", "1_Pooling/config.json", None]
)
def test_offline_a_file_that_is_not_cached_is_refused(bert, tmp_path, monkeypatch, lost):
    folder, states = bert
    add_modules(folder, Pooling={"embedding_dimension": 8, "pooling_mode": "cls"})
    (folder / "Pooling").rename(folder / "1_Pooling")
    modules = folder / "modules.json"
    modules.write_text(modules.read_text().replace('"path": "Pooling"', '"path": "1_Pooling"'))
    for name in "sentence_bert_config.json", "config_sentence_transformers.json":
        (folder / name).write_text("{}")
    cached, commit = tmp_path / "hub" / "models--some--model", "1" * 40
    snapshot = shutil.copytree(folder, cached / "snapshots" / commit)
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text(commit)
    constants = extra("huggingface_hub.constants")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    if lost is None:
        encoder = TextEncoder("some/model", "auto", "cpu", 1, 2, None)
        np.testing.assert_allclose(encoder(["a"])[0], states("a")[0], atol=1e-5)
        assert encoder.recipe["revision"] == commit
        return
    (snapshot / lost).unlink()
    with pytest.raises(sg.InputError, match="with a connection"):
        encode("some/model", TEXTS)


def test_parts_mean_what_they_do_in_a_feature_file(command, bert):
    def parts_of(*arguments):
        done = command("embed", *arguments, "--model", bert[0], "--overwrite")
        assert done.status == 0, done.err
        parts = every_part(Path("features"), Picks(labelled=False, details=True))
        return {part.name: part.details["text"].tolist() for part in parts}

    table = pd.DataFrame({"text": [*"abcd"], "label": [*"ppqq"]})
    expected = {"train": ["b", "d"], "test": ["c"], "validation": ["a"]}
    table.assign(split=["val", "train", "test", "train"]).to_csv("all.csv", index=False)
    assert parts_of("all.csv") == expected
    for name, rows in ("val", [0]), ("train", [1, 3]), ("test", [2]):
        table.loc[rows].to_csv(f"{name}.csv", index=False)
    assert parts_of("val.csv", "train.csv", "test.csv") == expected
    for i, (_, rows) in enumerate(pd.read_csv("all.csv").groupby("split")):
        rows.to_csv(f"{i}.csv", index=False)
    assert parts_of("0.csv", "1.csv", "2.csv") == expected
    assert parts_of("0.csv") == {"train": ["c"]}
    parts_of("train.csv", "val.csv")
    assert [y.tolist() for _, y in read_parts("features")] == [["p", "q"], ["p"]]


def test_predict_embeds_with_the_heads_own_recipe(command, bert, monkeypatch):
    def told(*arguments):
        done = command("predict", "results", *arguments, "--json", "--probabilities")
        assert done.status == 0, done.err
        return json.loads(done.out)

    monkeypatch.setattr("sgdcurves.heads.command._write_report", lambda *_: None)
    texts = [" ".join(words) for words in itertools.product("abc", repeat=3)]
    table = pd.DataFrame({"id": [f"T{i}" for i in range(27)], "text": texts})
    table.assign(label=[text[0] for text in texts]).to_csv("all.csv", index=False)
    table.to_csv("new.csv", index=False)
    flags = "--model", bert[0], "--pooling", "max", "--prefix", "c "
    assert command("embed", "all.csv", *flags).status == command("probe", "features").status == 0
    doubtful = pd.read_csv("results/doubtful.csv")
    assert doubtful.text.tolist() == table.text[doubtful.row].tolist()
    whole, new = told("features"), told("new.csv")
    assert (new["ids"], new["scores"]) == (table.id.tolist(), {})
    assert new["classes"]["a"] == pytest.approx(whole["classes"]["a"], abs=1e-5)
    assert told("all.csv")["scores"]["train"]["error"] == whole["scores"]["train"]["error"]

    assert command("embed", "all.csv", *flags, "--limit", 6, "--out", "few").status == 0
    few = told("few")
    assert few["ids"] == [f"T{row}" for row in few["rows"]] != table.id[:6].tolist()
    moved = bert[0].rename("moved")
    assert told("new.csv", "--model", moved)["labels"] == new["labels"]
    (moved / "vocab.txt").write_text((moved / "vocab.txt").read_text().replace("a\nb", "b\na"))
    assert command("predict", "results", "new.csv", "--model", moved).status == 2


def test_tables_and_lines_keep_their_order_and_labels(command, bert):
    folder, states = bert
    expected = np.array([states(text).mean(0) for text in TEXTS])
    rows = [f"{text},{'pq'[i % 2]}\n" for i, text in enumerate(TEXTS)]
    Path("train.csv").write_text("".join(["text,label\n", *rows[:4]]))
    Path("test.csv").write_text("".join(["text,label\n", *rows[4:]]))
    done = command("embed", "test.csv", "train.csv", "--model", folder, "--batch", 2)
    assert "1 of the texts are empty" in done.out
    (x, y), (test_x, test_y) = read_parts("features")
    np.testing.assert_allclose(np.r_[x, test_x], expected, atol=1e-5)
    assert (y.tolist(), test_y.tolist()) == (list("pqpq"), ["p"])

    Path("new.txt").write_text("a\nc c\n" + "a " * 600)
    done = command("embed", "new.txt", "--model", folder, "--out", "new")
    assert "1 of this run's texts reached the model's limit of 512" in done.out
    np.testing.assert_allclose(read_rows("new")[:2], expected[1:3], atol=1e-5)
    refused = command("embed", "new.txt", "--keep-classes", "p", "--out", "other")
    assert (refused.status, "needs labels" in refused.err) == (2, True)


def served(model):
    try:
        extra("transformers").AutoConfig.from_pretrained(model)
    except OSError as error:
        (pytest.fail if os.environ.get("SGDCURVES_FULL_TESTS") else pytest.skip)(str(error))


def test_a_file_that_a_model_lacks_is_not_taken_for_a_lost_connection():
    served(TEXT_MODEL)
    assert _has_file(TEXT_MODEL, None, "modules.json")
    assert not _has_file(TEXT_MODEL, None, "adapter_config.json")


def test_from_sentences_to_a_head_that_labels_new_ones(command, monkeypatch):
    monkeypatch.setattr("sgdcurves.heads.command._write_report", lambda *_: None)
    served(TEXT_MODEL)
    things = {"animal": "dog cat horse sheep wolf", "vehicle": "car bus lorry train van"}
    lines = [f"I saw a {one}.,{label}\n" for label, some in things.items() for one in some.split()]
    Path("seen.csv").write_text("".join(["sentence,label\n", *lines]))
    Path("new.txt").write_text("A goat was grazing.\nThe taxi stopped.\n")
    assert command("embed", "seen.csv").status == command("probe", "features").status == 0
    told = json.loads(command("predict", "results", "new.txt", "--json").out)
    assert told["labels"] == list(things)
    theirs = extra("sentence_transformers").SentenceTransformer(TEXT_MODEL)
    expected = theirs.encode([line.partition(",")[0] for line in lines])
    np.testing.assert_allclose(read_rows("features"), expected, atol=1e-5)
