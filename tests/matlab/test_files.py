"""Small .mat and genFunction files, made here."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat

import bpxp
from bpxp.matlab import load

IW, B1 = np.array([[1.0, -2.0], [0.5, 3.0]]), np.array([[1.0], [-1.0]])
LW, B2 = np.array([[2.0, -0.25]]), np.array([[0.5]])
X = np.random.default_rng(0).uniform(0, 4, (20, 3))
A = np.tanh(((X[:, :2] - [0, 1]) * [0.5, 0.25] - 1) @ IW.T + B1.T)
Y = np.column_stack([np.full(20, 7.0), (A @ LW.T + B2 + 1) / 0.125 + 10])
NONE = np.empty((0, 0))


def cell(*items, columns=1):
    array = np.empty(len(items), object)
    for i, item in enumerate(items):
        array[i] = item
    return array.reshape(-1, columns)


def weights(scale=1):
    return {
        "IW": cell(scale * IW, NONE),
        "LW": cell(NONE, NONE, scale * LW, NONE, columns=2),
        "b": cell(B1, B2),
    }


def layer(transfer, combine="netsum"):
    return {"transferFcn": transfer, "netInputFcn": combine}


def end(size, **steps):
    return {"size": size, "processFcns": cell(*steps), "processSettings": cell(*steps.values())}


def network(**changes):
    link = {"weightFcn": "dotprod", "learn": True}
    inputs = end(
        3,
        fixunknowns={"no_change": True},
        removeconstantrows={"keep": [1, 2], "remove": 3, "constants": 5},
        mapminmax={"xmin": [0, 1], "xmax": [4, 9], "ymin": -1, "ymax": 1},
    )
    outputs = end(
        2,
        removeconstantrows={"keep": 2, "remove": 1, "constants": 7},
        mapminmax={"xoffset": 10, "gain": 0.125, "ymin": -1},
    )
    return {
        **weights(),
        "revert": weights(2),
        "layers": cell(layer("tansig"), layer("purelin")),
        "inputs": cell(inputs),
        "outputs": cell(NONE, outputs, columns=2),
        "biases": cell({"learn": True}, {"learn": True}),
        "inputWeights": cell(link, NONE),
        "layerWeights": cell(NONE, NONE, link, NONE, columns=2),
        "biasConnect": [[1], [1]],
        "inputConnect": [[1], [0]],
        "layerConnect": [[0, 0], [1, 0]],
        "outputConnect": [[0, 1]],
        "numInputDelays": 0,
        "trainFcn": "trainscg",
        "trainParam": {"epochs": 4.0, "lambda": 1e-3, "showWindow": True, "lr": 0.1},
        "divideFcn": "",
        "performFcn": "mse",
        "performParam": {"regularization": 0, "normalization": "none"},
    } | changes


@pytest.fixture
def mat(tmp_path):
    def write(**variables):
        savemat(tmp_path / "net.mat", variables)
        return tmp_path / "net.mat"

    return write


def test_a_saved_net_predicts_and_trains_on(mat, place):
    net = load(mat(anything=network(), other=np.array([1j])), **place)
    assert_allclose(net.predict(X), Y, rtol=1e-14)
    assert_array_equal(net.getwb(), [1, -1, 1, 0.5, -2, 3, 0.5, 2, -0.25])
    assert_array_equal(net.revert().IW, 2 * IW)
    assert (net.trainFcn, net.trainParam.lambda_) == ("trainscg", 1e-3)
    record = net.fit(X, Y).record_
    assert (record.num_epochs, len(record.trainInd)) == (4, 20)
    assert record.best_perf < record.perf[0]


def test_an_older_nets_fixunknowns_loads_if_it_changes_nothing(mat):
    scaling = {"xmin": [0, 1], "xmax": [4, 9], "ymin": -1, "ymax": 1}
    idle, active = (cell(end(2, fixunknowns={"unknown": u}, mapminmax=scaling)) for u in (NONE, 1))
    assert_allclose(load(mat(net=network(inputs=idle))).predict(X[:, :2]), Y, rtol=1e-14)
    with pytest.raises(ValueError, match="fixunknowns"):
        load(mat(net=network(inputs=active)))


def test_a_net_is_found_wherever_it_sits(mat):
    nested = {"runs": cell("text", {"best": network()})}
    assert_array_equal(load(mat(results=nested)).IW, IW)
    path = mat(results=nested, net=network(**weights(3)))
    with pytest.raises(ValueError, match=r"results.runs\{2\}.best, net. Choose one"):
        load(path)
    assert_array_equal(load(path, "net").IW, 3 * IW)
    with pytest.raises(ValueError, match="no net named 'cupy'"):
        load(path, "cupy")


@pytest.mark.parametrize(
    "step",
    [
        {"xoffset": [0, 1], "gain": [0.5, 0.25], "ymean": -1},
        {"xmean": [0, 1], "xstd": [4, 8], "ymean": -1, "ystd": 2},
    ],
)
def test_mapstd(mat, step):
    net = load(mat(net=network(inputs=cell(end(2, mapstd=step)))))
    assert_allclose(net.predict(X[:, :2]), Y, rtol=1e-14)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (
            {
                "layerWeights": cell(
                    NONE, NONE, {"weightFcn": "dotprod", "delays": 1}, NONE, columns=2
                )
            },
            "delays between layers",
        ),
        ({"inputConnect": [[1], [1]]}, "skip connections.*inputConnect"),
        ({"layerConnect": [[1, 0], [1, 0]]}, "feedback.*layerConnect"),
        ({"outputConnect": [[1, 1]]}, "outputConnect"),
        ({"biasConnect": [[1], [0]]}, "biasConnect"),
        ({"layers": cell(layer("radbas"), layer("purelin"))}, "radbas"),
        ({"layers": cell(layer("softmax"), layer("purelin"))}, "softmax"),
        ({"layers": cell(layer("tansig", "netprod"), layer("purelin"))}, "netprod"),
        ({"inputWeights": cell({"weightFcn": "dist"}, NONE)}, "dist"),
        ({"inputs": cell(end(2, processpca={"no_change": False}))}, "processpca"),
        ({"inputs": cell(end(5))}, "do not lead from 5 inputs"),
        ({"IW": cell(NONE, NONE)}, "before it was configured"),
        ({"inputs": cell({"name": "Input"})}, "incomplete"),
    ],
)
def test_other_nets_are_refused_by_name(mat, changes, words):
    with pytest.raises(ValueError, match=f"net.mat: .*{words}"):
        load(mat(net=network(**changes)))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"performParam": {"normalization": "percent"}}, "normalization"),
        ({"performFcn": "mae"}, "mae"),
        ({"performFcn": "crossentropy"}, "crossentropy needs"),
        ({"trainFcn": "trainoss"}, "trainoss.*nearest is 'trainscg'"),
        ({"divideFcn": "mydivide"}, "mydivide"),
        ({"biases": cell({"learn": False}, {"learn": True})}, "learn = false"),
    ],
)
def test_some_nets_predict_but_do_not_train(mat, changes, words):
    net = load(mat(net=network(**changes)))
    assert_allclose(net.predict(X), Y, rtol=1e-14)
    with pytest.raises(ValueError, match=words):
        net.fit(X, Y)


def test_files_that_hold_no_net(mat):
    path = mat(x=X)
    with pytest.raises(ValueError, match="no shallow network"):
        load(path)
    whole = mat(net=network()).read_bytes()
    for content in (b"", b"a,b\n1,2\n" * 40, whole[: len(whole) // 2]):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="damaged, or not a"):
            load(path)
    path.write_bytes(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM" + bytes(512))
    with pytest.raises(ValueError, match=r"-v7\.3.*'-v7'"):
        load(path)
    with pytest.raises(FileNotFoundError):
        load(path.with_name("absent.mat"))


CONSTANTS = """
x1_step1.keep = [1 2];
x1_step2.xoffset = [0;1];
x1_step2.gain = [0.5;2.5e-01];
x1_step2.ymin = -1;
b1 = [1;-1];
IW1_1 = [1 -2; ...
    0.5 3];
b2 = 0.5;
LW2_1 = [2 -0.25];
y1_step2.ymin = -1;
y1_step2.gain = 0.125;
y1_step2.xoffset = 10;
y1_step1.xrows = 2;
y1_step1.keep = 2;
y1_step1.remove = 1;
y1_step1.constants = 7;
"""
MATRIX = f"""function [y1] = f(x1)
%   x = Qx3 matrix, input #1
{CONSTANTS}
Q = size(x1,1); % 样本
x1 = x1';
xp1 = removeconstantrows_apply(x1,x1_step1);
xp1 = mapminmax_apply(xp1,x1_step2);
a1 = tansig_apply(repmat(b1,1,Q) + IW1_1*xp1);
a2 = repmat(b2,1,Q) + LW2_1*a1;
temp = mapminmax_reverse(a2,y1_step2);
y1 = removeconstantrows_reverse(temp,y1_step1);
y1 = y1';
end
function a = tansig_apply(n,~)
  a = tanh(n);
end
"""
OLD_CELLS = f"""function [Y,Xf,Af] = f(X,~,~)
%   Each X{{1,ts}} = 3xQ matrix, input #1 at timestep ts.
{CONSTANTS.replace("step1.", "step1_").replace("step2.", "step2_")}
isCellX = iscell(X);
if ~isCellX, X = {{X}}; end;
TS = size(X,2);
if ~isempty(X)
  Q = size(X{{1}},2);
else
  Q = 0;
end
Y = cell(1,TS);
for ts=1:TS
  temp = removeconstantrows_apply(X{{1,ts}},x1_step1_keep,x1_step1_remove);
  Xp1 = mapminmax_apply(temp,x1_step2_gain,x1_step2_xoffset,x1_step2_ymin);
  a1 = tansig_apply(repmat(b1,1,Q) + IW1_1*Xp1);
  a2 = repmat(b2,1,Q) + LW2_1*a1;
  temp = mapminmax_reverse(a2,y1_step2_gain,y1_step2_xoffset,y1_step2_ymin);
  Y{{1,ts}} = removeconstantrows_reverse(temp,y1_step1_keep,y1_step1_constants);
end
Xf = cell(1,0);
Af = cell(2,0);
if ~isCellX, Y = cell2mat(Y); end
end
"""


@pytest.mark.parametrize("encoding", ["utf-8-sig", "gbk"])
@pytest.mark.parametrize("text", [MATRIX, OLD_CELLS], ids=["matrix", "old cells"])
def test_genfunction(tmp_path, place, text, encoding):
    (tmp_path / "f.M").write_text(text, encoding, newline="\r\n")
    net = load(tmp_path / "f.M", **place)
    assert_allclose(net.predict(X), Y, rtol=1e-14)
    with pytest.raises(RuntimeError, match="no initial weights"):
        net.revert()


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("IW1_1*xp1", "IW1_1*tapdelay1", "not understood"),
        ("LW2_1*a1", "LW2_1*a1 + IW2_1*xp1", "skip connections"),
        ("LW2_1*a1", "LW2_1*xp1", "not understood"),
        ("a1 = tansig", "a1 = radbas", "radbas"),
        ("mapminmax_apply", "processpca_apply", "processpca"),
        ("y1 = y1';", "y1 = 2*y1;", r"y1=2\*y1"),
        ("y1 = y1';", "disp('hello');", "disp"),
        ("b2 = 0.5", "b2 = rand(1)", "b2 is not a plain matrix"),
        ("y1_step1.constants = 7;", "", "lacks its constants"),
        ("b2 = 0.5;", "", "incomplete.*b2"),
        ("[2 -0.25]", "[2 1 1]", "do not lead"),
        (MATRIX, CONSTANTS, "lacks the simulation lines"),
    ],
    ids=lambda text: text[:20],
)
def test_genfunction_refusals(tmp_path, old, new, words):
    (tmp_path / "f.m").write_text(MATRIX.replace(old, new), "utf-8")
    with pytest.raises(ValueError, match=f"f.m: .*{words}"):
        load(tmp_path / "f.m")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("b2 = 0.5;", "b2 = 0.5;\n%{\nb2 = 9;\n%}"),
        ("function [y1] = f(x1)", ""),
        ("repmat(b1,1,Q) + IW1_1*xp1", "IW1_1*xp1 + b1"),
    ],
    ids=["block comment", "no first line", "broadcast"],
)
def test_genfunction_as_people_edit_it(tmp_path, old, new):
    (tmp_path / "f.m").write_text(MATRIX.replace(old, new), "utf-8")
    assert_allclose(load(tmp_path / "f.m", jit=False).predict(X), Y, rtol=1e-14)


def test_an_export_is_not_taken_for_matlabs_own(tmp_path):
    x = np.linspace(0, 1, 20)
    bpxp.export(bpxp.matlab.fitnet(2).fit(x[:, None], x, epochs=1), tmp_path / "mine.m")
    with pytest.raises(ValueError, match=r"an export for MATLAB to run.*bpxp\.load"):
        bpxp.matlab.load(tmp_path / "mine.m")
