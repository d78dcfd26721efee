"""An estimator's networks on a Dask cluster: here two local workers. Needs dask[distributed]."""

import numpy as np
from dask.distributed import Client
from joblib import parallel_config
from sklearn.datasets import make_friedman1

import bpxp

if __name__ == "__main__":
    x, y = make_friedman1(500, noise=1, random_state=0)
    cluster = Client(n_workers=2, threads_per_worker=1, dashboard_address=None)
    with cluster, parallel_config(backend="dask"):
        spread = bpxp.MLPRegressor(n_jobs=2, random_state=0).fit(x, y)
    alone = bpxp.MLPRegressor(random_state=0).fit(x, y)
    np.testing.assert_array_equal(spread.predict(x), alone.predict(x))
    print("The cluster's model is that of one process.")
