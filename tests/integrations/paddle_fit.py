"""`paddle.Model.fit`, in one process or in each of several."""

import numpy as np

import unisample as us

PLAN = us.Batches(16, 2, shuffle=True, seed=4)
DATASET = [(np.array([index], "float32"), np.zeros(1, "float32")) for index in range(16)]


def make_model(seen):
    """A model that adds each batch's indices to `seen`."""
    import paddle

    class Recording(paddle.nn.Linear):
        def forward(self, x):
            seen.append(x.numpy().astype(int).ravel().tolist())
            return super().forward(x)

    specs = [[paddle.static.InputSpec([None, 1], "float32", name)] for name in "xy"]
    model = paddle.Model(Recording(1, 1), *specs)
    model.prepare(paddle.optimizer.SGD(1e-4, parameters=model.parameters()), paddle.nn.MSELoss())
    return model


def fit(loader, **options):
    seen = []
    make_model(seen).fit(loader, verbose=0, **options)
    return seen


def fit_both_ways():
    import paddle

    bare = paddle.io.DataLoader(DATASET, batch_sampler=us.batch_sampler(PLAN, backend="paddle"))
    loader = us.loader(DATASET, PLAN, backend="paddle", num_workers=1)
    return {"loader": fit(loader, epochs=2), "bare": fit(bare, epochs=2)}
