"""Files that are cut short, changed, foreign or from the future."""

import json
import pickle
import struct
from functools import reduce
from operator import getitem

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from kept_models import DATA

import bpxp
from bpxp.formats.model_file import ModelFileError, container, summary

FILES = sorted(DATA.glob("format*/*.bpxp"))
NETWORK = DATA / "format1" / "network.bpxp"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("damage") / "model.bpxp"


@pytest.mark.parametrize(
    "content",
    [b"", b"x,y\n1,2\n" * 9, pickle.dumps([1.0] * 9), safetensors.numpy.save({"w": np.ones(3)})],
    ids=["empty", "csv", "pickle", "safetensors"],
)
@pytest.mark.parametrize("read", [bpxp.load, summary])
def test_a_foreign_file_is_named(read, content, path):
    path.write_bytes(content)
    with pytest.raises(ModelFileError, match=r"model\.bpxp is not a bpxp model file"):
        read(path)


def test_a_missing_file_is_named(tmp_path):
    for path in (tmp_path, tmp_path / "absent"):
        with pytest.raises(FileNotFoundError, match="no model file at"):
            bpxp.load(path)


def test_a_newer_file_asks_for_an_upgrade(path):
    container.write(path, {"format": 3}, {})
    with pytest.raises(ModelFileError, match=r"format 3.*up to 2.*upgrade"):
        bpxp.load(path)
    container.write(path, {"family": "network", "model": {"type": "os.system"}}, {})
    with pytest.raises(ModelFileError, match=r"'os.system', which this bpxp does not know"):
        bpxp.load(path)


def test_impossible_sizes_in_the_header_are_refused(path):
    content = NETWORK.read_bytes()
    end = 8 + struct.unpack("<Q", content[:8])[0]
    header = json.loads(content[8:end])
    claims = [struct.pack("<Q", 2**60) + content[8:]]
    for n in (2**20, 2**30, 2**62):
        header["0"] |= {"shape": [n, n], "data_offsets": [0, 4 * n * n % 2**64]}
        text = json.dumps(header, separators=(",", ":")).encode()
        claims.append(struct.pack("<Q", len(text)) + text + content[end:])
    for claim in claims:
        path.write_bytes(claim)
        with pytest.raises(ModelFileError, match="damaged or cut short"):
            bpxp.load(path)


@pytest.mark.parametrize(
    ("keys", "value", "message"),
    [
        (["sizes", 1], 10**12, "weights does not fit"),
        (["history", "epochs"], 10**12, "curve does not fit"),
        (["keys"], {"type": "labels", "dtype": "<i4", "shape": [1], "items": [0]}, "keys does not"),
        (["keys"], {"type": "labels", "dtype": "<i4", "shape": [10**12], "items": [0]}, "reshape"),
        (["keys"], {"type": "labels", "dtype": "V999999999", "shape": [], "items": []}, "array of"),
        (["state", "mean"], {"type": "array", "name": "0"}, "it lacks '0'"),
        (["sizes"], {"type": "labels", "dtype": "U", "shape": [10**12, 0], "items": []}, "imposs"),
        (["optimizer"], "SGD", "state does not fit"),
    ],
)
def test_impossible_claims_are_refused_even_with_a_right_checksum(keys, value, message, path):
    document, arrays = container.read(NETWORK)
    reduce(getitem, keys[:-1], document["model"])[keys[-1]] = value
    container.write(path, document, arrays)
    with pytest.raises(ModelFileError, match=message):
        bpxp.load(path)


@settings(max_examples=500)
@given(
    st.sampled_from(FILES),
    st.randoms(use_true_random=True),
    st.binary(max_size=9),
    st.sampled_from([0, 1, 8, 10**6]),
)
def test_changed_bytes_are_refused_or_change_nothing(path, original, rng, new, dropped):
    content = original.read_bytes()
    start = rng.randrange(len(content))
    new = new[:dropped].ljust(dropped) if dropped < 9 and rng.random() < 0.8 else new
    path.write_bytes(content[:start] + new + content[start + dropped :])
    try:
        bpxp.load(path)
    except ModelFileError:
        return
    np.testing.assert_equal(container.read(path), container.read(original))


def places(node):
    """Every (container, key) in a JSON tree."""
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(child, dict | list):
            yield from places(child)


NONSENSE = [None, True, -1, 0, 10**12, 10**400, 0.5, "", "tanh", [], [[]], {}, {"type": "softmax"}]


@settings(max_examples=400)
@given(st.sampled_from(FILES), st.randoms(use_true_random=True))
def test_nonsense_with_a_right_checksum_is_refused_or_can_be_saved_again(path, original, rng):
    document, arrays = container.read(original)
    if rng.random() < 0.3:
        array = arrays[name := rng.choice(sorted(arrays))]
        changes = [
            array[:1],
            array[..., :-1],
            array[None],
            array.T,
            array > 0,
            np.zeros((2**50, 0)),
        ]
        arrays[name] = rng.choice(changes).copy()
    else:
        trees = [document["model"], document.get("training")]
        (node, key), (other, other_key) = rng.choices(list(places(trees)), k=2)
        node[key] = rng.choice([*NONSENSE, json.loads(json.dumps(other[other_key]))])
    container.write(path, document, arrays)
    try:
        model = bpxp.load(path, jit=False)
    except ModelFileError:
        return
    bpxp.save(model, path)
    assert summary(path)["class"] == summary(original)["class"]
