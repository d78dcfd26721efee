"""The same job in each library: tanh layers, Adam at 0.001, shuffled batches, the same start.

Each function returns `(train, weights)`: `train(epochs)` goes on from where it was, and
`weights()` gives the first network's layers as bpxp lays them out.
"""

import warnings
from itertools import pairwise
from typing import NamedTuple

import numpy as np

import bpxp


class Workload(NamedTuple):
    name: str
    sizes: tuple[int, ...]
    batch: int
    rows: int
    dtype: str = "float32"
    networks: int = 1
    device: str = "cpu"  # or "cuda"
    precision: str | None = None  # of the products

    @property
    def classes(self):
        return self.sizes[-1] > 1

    @property
    def flops(self):
        """Of a step's matrix products: three a layer, but two for the first."""
        products = [a * b for a, b in pairwise(self.sizes)]
        return 2 * self.batch * self.networks * (3 * sum(products) - products[0])

    def data(self):
        rng = np.random.default_rng(0)
        x = rng.standard_normal((self.rows, self.sizes[0])).astype(self.dtype)
        z = x @ rng.standard_normal((self.sizes[0], self.sizes[-1])) / self.sizes[0] ** 0.5
        return x, z.argmax(axis=1) if self.classes else np.sin(2 * z).astype(self.dtype)

    def network(self, **options):
        return bpxp.Network(self.sizes, dtype=self.dtype, **options)


STANDARD = [
    Workload("tiny", (8, 16, 1), 32, 16_000),
    Workload("small", (16, 64, 64, 26), 64, 16_000),
    Workload("image", (784, 128, 10), 128, 25_600),
    Workload("wide", (784, 1024, 1024, 10), 512, 10_240),
]


def with_bpxp(work, x, y, jit=True):
    backend = "cupy" if work.device == "cuda" else "numpy"
    net = work.network(n_networks=work.networks, backend=backend, jit=jit, precision=work.precision)
    data = bpxp.Dataset(*map(net.backend.xp.asarray, (x, y)))
    return (
        lambda epochs: net.train(data, bpxp.Adam(), epochs, work.batch),
        lambda: [w[0] for w in net.weights] if work.networks > 1 else net.weights,
    )


def with_jax(work, x, y):
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", work.dtype == "float64")
    on_gpu = work.device == "cuda"
    if on_gpu:
        jax.config.update("jax_platforms", "cuda")
        products = {None: "float32", "tf32": "tensorfloat32", "bfloat16": "default"}
        jax.config.update("jax_default_matmul_precision", products[work.precision])

    def loss(params, x, y):
        if work.precision == "bfloat16":  # as mixed precision is usually done: activations too
            params, x = jax.tree.map(lambda a: a.astype(jnp.bfloat16), (params, x))
        for w, b in params[:-1]:
            x = jnp.tanh(x @ w + b)
        z = (x @ params[-1][0] + params[-1][1]).astype(work.dtype)
        if work.classes:
            return -jnp.sum(
                jax.nn.one_hot(y, z.shape[1], dtype=z.dtype) * jax.nn.log_softmax(z)
            ) / len(z)
        return jnp.mean((z - y) ** 2) / 2

    def run(state, batches, x, y):
        def step(state, rows):
            params, m, v, t = state
            value, g = jax.value_and_grad(loss)(params, x[rows], y[rows])
            m = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, m, g)
            v = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, v, g)
            lr = 0.001 * jnp.sqrt(1 - 0.999**t) / (1 - 0.9**t)
            params = jax.tree.map(lambda p, m, v: p - lr * m / (jnp.sqrt(v) + 1e-8), params, m, v)
            return (params, m, v, t + 1), value

        return jax.lax.scan(step, state, batches, unroll=8 if on_gpu and work.flops < 1e9 else 1)

    k, rng = work.networks, np.random.default_rng(0)
    params = [(w[..., 1:].mT.copy(), w[..., 0].copy()) for w in work.network(n_networks=k).weights]
    zeros = jax.tree.map(np.zeros_like, params)
    state = jax.tree.map(jnp.array, (params, zeros, zeros, np.ones((k,) * (k > 1), work.dtype)))
    run = jax.jit(jax.vmap(run, (0, 0, None, None)) if k > 1 else run, donate_argnums=0)
    x, y = jnp.asarray(x), jnp.asarray(y)
    shuffle = jax.jit(jax.vmap(lambda key: jax.random.permutation(key, work.rows)))

    def orders(count):
        """On a CPU, NumPy shuffles faster than JAX."""
        if on_gpu:
            return shuffle(jax.random.split(jax.random.key(rng.integers(2**31)), count))
        order = np.tile(np.arange(work.rows, dtype=np.int32), (count, 1))
        return rng.permuted(order, axis=1, out=order)

    def train(epochs):  # all in one call
        nonlocal state
        batches = orders(k * epochs).reshape((k,) * (k > 1) + (-1, work.batch))
        state, _ = jax.block_until_ready(run(state, batches, x, y))

    def weights():
        params = jax.tree.map(lambda a: np.asarray(a[0] if k > 1 else a), state[0])
        return [np.column_stack([b, w.T]) for w, b in params]

    return train, weights


def with_torch(work, x, y, graphs=False):
    """With `graphs`, every epoch after the first replays one CUDA graph."""
    import torch

    torch.set_float32_matmul_precision("high" if work.precision == "tf32" else "highest")
    layers = [
        torch.nn.Linear(a, b, dtype=getattr(torch, work.dtype)) for a, b in pairwise(work.sizes)
    ]
    for layer, w in zip(layers, work.network().weights, strict=True):
        layer.weight.data, layer.bias.data = torch.tensor(w[:, 1:]), torch.tensor(w[:, 0])
    model = torch.nn.Sequential(*[m for layer in layers for m in (layer, torch.nn.Tanh())][:-1])
    adam = torch.optim.Adam(model.to(work.device).parameters(), fused=True, capturable=graphs)
    loss = torch.nn.CrossEntropyLoss() if work.classes else torch.nn.MSELoss()
    x, y = torch.from_numpy(x).to(work.device), torch.from_numpy(y).to(work.device)
    order, graph = torch.arange(work.rows, device=work.device), None

    def epoch():
        for rows in order.split(work.batch):
            adam.zero_grad()
            with torch.autocast(work.device, torch.bfloat16, work.precision == "bfloat16", False):
                value = loss(model(x.index_select(0, rows)), y[rows])
            value.backward()
            adam.step()

    def capture():
        nonlocal graph
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):  # PyTorch must warm up on a side stream
            epoch()
        torch.cuda.synchronize()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            epoch()

    def train(epochs):
        for _ in range(epochs):
            torch.randperm(work.rows, out=order, device=work.device)
            (graph.replay if graph else capture if graphs else epoch)()
        order[0].item()  # waits for a GPU

    def weights():
        return [np.column_stack([m.bias.data.cpu(), m.weight.data.cpu()]) for m in layers]

    return train, weights


def with_sklearn(work, x, y):
    from sklearn.neural_network import MLPClassifier, MLPRegressor

    warnings.simplefilter("ignore")
    model = (MLPClassifier if work.classes else MLPRegressor)(
        hidden_layer_sizes=work.sizes[1:-1],
        activation="tanh",
        alpha=0,
        batch_size=work.batch,
        warm_start=True,
        n_iter_no_change=10**9,
    )

    def weights():
        layers = [
            np.column_stack([b, w.T]) for w, b in zip(model.coefs_, model.intercepts_, strict=True)
        ]
        if work.sizes[-1] == 2:  # it keeps one logit for two classes
            layers[-1] = np.vstack([0 * layers[-1], layers[-1]])
        return layers

    return lambda epochs: model.set_params(max_iter=epochs).fit(x, y.ravel()), weights


LIBRARIES = {
    "bpxp": with_bpxp,
    "JAX": with_jax,
    "PyTorch": with_torch,
    "scikit-learn": with_sklearn,
}
