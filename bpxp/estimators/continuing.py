"""Training that goes on from a fitted model, by `warm_start` or `partial_fit`."""

from dataclasses import replace

import numpy as np

from bpxp.estimators.candidates import Problem, candidates
from bpxp.estimators.group import Group
from bpxp.estimators.recipes import Recipe, shape_of
from bpxp.evaluation.rows import Rows
from bpxp.fitted import member
from bpxp.fitted.transforms import LoggedSquared, ScaledSquared, sources
from bpxp.network import Network
from bpxp.training.history import History

_CORRECTING_LAYERS = (64,)


def open_to_training(groups: list[Group], data: Rows) -> tuple[list[Group], list[Group], Rows]:
    """The groups to train, those to leave as they are, and the rows with the former's targets.

    One step of descent would wreck a response surface, whose large weights all but cancel. So a
    model that has one stays as it is, and a further network learns what it gets wrong. So too
    if its networks are for different targets.
    """
    surfaces = [group for group in groups if group.choices.keys() & {"surface", "targets"}]
    if not surfaces:
        return groups, [], data
    if not groups[0].choices.get("corrects"):
        groups = [_correction(surfaces[0]), *groups]
    given = sum(g.member().blended(member.outputs, data.x, g.network.engine) for g in groups[1:])
    return groups[:1], groups[1:], data._replace(t=data.t - given)


def _correction(surface: Group) -> Group:
    """Its outputs are 0 until it has learnt something."""
    plain = (t for t in surface.inputs if not isinstance(t, ScaledSquared | LoggedSquared))
    inputs, like = tuple(plain), surface.network
    sizes = (len(sources(inputs)), *_CORRECTING_LAYERS, like.sizes[-1])
    place = {"backend": like.backend, "dtype": "float64", "jit": like.engine.compiled}
    network = Network(sizes, "silu", loss=like.model.loss, **place)  # type: ignore[arg-type]
    network.weights[-1] = np.zeros((sizes[-1], 1 + sizes[-2]))
    choices = Recipe("adam", _CORRECTING_LAYERS, "silu", 1).choices() | {"corrects": True}
    return Group(inputs, network, History(1), choices)


def warm_recipe(group: Group, problem: Problem) -> Recipe:
    """What the settings now ask for, on networks that exist already."""
    settings, shape = problem.settings, shape_of(group.network)
    asked = {"hidden_layer_sizes": settings.layers, **settings.overrides}
    for name, now in (shape | {"activation": group.choices["activation"]}).items():
        if asked.get(name) is not None and asked[name] != now:
            raise ValueError(f"warm_start goes on with the same networks, so {name} cannot change.")
    solver = group.choices["solver"]
    solvers = (solver,) if solver in settings.solvers else settings.solvers
    settings = replace(settings, solvers=solvers, layers=shape["hidden_layer_sizes"])
    return replace(candidates(replace(problem, settings=settings))[0], **shape)
