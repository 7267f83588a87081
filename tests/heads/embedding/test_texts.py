"""`sgdcurves embed` on texts: small untrained models against pooling by hand, and a real one."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from feature_files import extra

import sgdcurves as sg
from sgdcurves.heads.embedding.encoders import TextEncoder
from sgdcurves.heads.embedding.run import TEXT_MODEL
from sgdcurves.heads.files.readers import read_parts, read_rows

TEXTS = ["b c a b c", "a", "c c", "", "a b c"]
BY_HAND = {
    "cls_token": lambda states: states[0],
    "mean_tokens": lambda states: states.mean(0),
    "max_tokens": lambda states: states.max(0),
    "lasttoken": lambda states: states[-1],
    "mean_sqrt_len_tokens": lambda states: states.sum(0) / len(states) ** 0.5,
    "weightedmean_tokens": lambda states: np.average(states, 0, np.arange(len(states)) + 1),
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
    listed = [{"type": f"sentence_transformers.models.{kind}", "path": kind} for kind in modules]
    (folder / "modules.json").write_text(json.dumps(listed))
    for kind, settings in modules.items():
        (folder / kind).mkdir()
        (folder / kind / "config.json").write_text(json.dumps(settings))


def encode(folder, texts):
    return TextEncoder(str(folder), "auto", "cpu", 1, 2, None)(texts)


@pytest.mark.parametrize("mode", BY_HAND)
def test_a_model_gets_its_own_pooling(bert, mode):
    folder, states = bert
    add_modules(folder, Pooling={f"pooling_mode_{name}": name == mode for name in BY_HAND})
    expected = [BY_HAND[mode](states(text)) for text in TEXTS]
    np.testing.assert_allclose(encode(folder, TEXTS), expected, atol=1e-5)


def test_and_its_own_layers_prompt_and_limit(bert):
    from safetensors.numpy import save_file

    (folder, states), weight = bert, np.linspace(-1, 1, 24, dtype=np.float32).reshape(3, 8)
    dense = {"activation_function": "torch.nn.modules.activation.Tanh"}
    add_modules(folder, Pooling={"pooling_mode": "cls"}, Dense=dense, Normalize={})
    save_file(
        {"linear.weight": weight, "linear.bias": weight[0, :3]}, folder / "Dense/model.safetensors"
    )
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 5}')
    prompts = {"prompts": {"query": "c "}, "default_prompt_name": "query"}
    (folder / "config_sentence_transformers.json").write_text(json.dumps(prompts))
    row = np.tanh(weight @ states("c b c")[0] + weight[0, :3])
    np.testing.assert_allclose(encode(folder, TEXTS)[0], row / np.linalg.norm(row), atol=1e-5)


def test_a_step_that_is_not_known_is_refused(bert):
    add_modules(bert[0], LSTM={})
    with pytest.raises(sg.InputError, match="a step of the kind LSTM"):
        encode(bert[0], TEXTS)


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


def test_from_sentences_to_a_head_that_labels_new_ones(command):
    try:
        extra("transformers").AutoConfig.from_pretrained(TEXT_MODEL)
    except OSError as error:
        (pytest.fail if os.environ.get("SGDCURVES_FULL_TESTS") else pytest.skip)(str(error))
    things = {"animal": "dog cat horse sheep wolf", "vehicle": "car bus lorry train van"}
    lines = [f"I saw a {one}.,{label}\n" for label, some in things.items() for one in some.split()]
    Path("seen.csv").write_text("".join(["sentence,label\n", *lines]))
    Path("new.txt").write_text("A goat was grazing.\nThe taxi stopped.\n")
    for line in "embed seen.csv", "probe features", "embed new.txt --out new":
        assert command(*line.split()).status == 0
    assert json.loads(command("predict", "results", "new", "--json").out)["labels"] == list(things)
    assert np.linalg.norm(read_rows("new"), axis=1) == pytest.approx(1)
