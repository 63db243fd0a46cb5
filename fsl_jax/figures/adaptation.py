"""Figure 4 of the HGNN paper: prototypes before and after PGNN, and outliers before and after IGNN."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fsl_jax.errors import UserError
from fsl_jax.figures.page import COLOURS, GREY, WIDTH, new_page, tidy
from fsl_jax.figures.text import LARGE, SMALL, legible, literal, shorten

MARKERS = "osD^vPX"  # A class has a shape too, so that colour is never needed.
FEWEST_SHOTS = 3  # With fewer, all of a class's supports are equally far from their mean.
MOST_EXACT = 250  # Above this many points the approximate t-SNE is the faster.
INSTANCE, OUTLIER, PROTOTYPE = 2.8, 5.2, 8.5  # Marker sizes.

Points = Float[np.ndarray, "points dim"]
Labels = Int[np.ndarray, " points"]


def draw_adaptation(
    support: Float[Any, "support dim"],
    labels: Int[Any, " support"],
    query: Float[Any, "query dim"],
    query_labels: Int[Any, " query"],
    classes: Sequence[Hashable],
    prototypes: Float[Any, "ways dim"] | None = None,
    adapted: tuple[Float[Any, "support dim"], Float[Any, "query dim"]] | None = None,
    graphs: tuple[str, str] = ("PGNN", "IGNN"),
    caption: str = "",
) -> Figure:
    """One episode's features before and after adaptation, in one joint t-SNE.

    Args:
        labels: index `classes`, as do `query_labels`. Supports labelled −1 are left out.
        prototypes: the adapted class means, for the first panel.
        adapted: the adapted supports and queries, for the second.
        graphs: what to call the networks that made these two.
    """
    if prototypes is None and adapted is None:
        raise UserError("There is no adaptation to draw.\nGive prototypes, adapted features or both.")
    ways, known = len(classes), np.asarray(labels) >= 0
    owners = np.concatenate([np.asarray(labels)[known], query_labels])
    is_support = np.arange(len(owners)) < known.sum()

    def space(support: Points, query: Points) -> _Space:
        items = np.concatenate([np.asarray(support, float)[known], np.asarray(query, float)])
        return _Space(items, np.stack([items[is_support & (owners == i)].mean(axis=0) for i in range(ways)]), owners)

    spaces = {"before": (before := space(support, query))}
    shown = min(ways, len(COLOURS))
    notes = [caption, "One joint t-SNE, which keeps neighbours but not distances."]
    notes += ["Distances under a panel are measured on the features, in units of the mean gap between prototypes."]
    notes += [f"The first {shown} of the {ways} classes are drawn."] * (shown < ways)
    notes += ["Unlabelled supports are not drawn."] * (not known.all())
    if prototypes is not None:
        spaces["prototypes"] = dataclasses.replace(before, prototypes=np.asarray(prototypes, float))
    if adapted is not None:
        spaces["instances"] = space(*adapted)
        among_supports = np.bincount(owners[is_support]).min() >= FEWEST_SHOTS
        outliers = before.outliers(np.flatnonzero((is_support == among_supports) & (owners < shown)))
        kind = "support" if among_supports else "query"
        notes += [f"A class's outlier is its {kind} farthest from its prototype before {graphs[1]}."]
        notes += ["A line joins the two: dashed before, solid after."]
    flat = _project(spaces, shown)

    page = new_page(WIDTH if len(spaces) == 3 else 0.6 * WIDTH, 3.3, *notes)
    panels = list(page.subplots(1, len(spaces) - 1, sharex=True, sharey=True, squeeze=False)[0])
    if prototypes is not None:
        _prototype_panel(panels[0], flat["before"], flat["prototypes"])
        change = _change("Query to prototype", before, spaces["prototypes"], np.flatnonzero(~is_support))
        _label(panels[0], f"Prototypes before and after {graphs[0]}", change)
    if adapted is not None:
        _outlier_panel(panels[-1], flat["before"], flat["instances"], outliers)
        change = _change("Outlier to prototype", before, spaces["instances"], outliers)
        _label(panels[-1], f"Outliers before and after {graphs[1]}", change)
    _class_legend(page, classes[:shown])
    return page


@dataclasses.dataclass(frozen=True)
class _Space:
    """Labelled supports and queries, their classes, and the prototypes that they are compared with."""

    items: Points
    prototypes: Points
    owners: Labels

    def distances(self) -> Float[np.ndarray, " points"]:
        """From each item to its own prototype, in mean gaps between prototypes, since LayerNorm changes the scale."""
        gaps = np.linalg.norm(self.prototypes[:, None] - self.prototypes, axis=-1)
        unit = gaps.sum() / max(gaps.size - len(gaps), 1)
        return np.linalg.norm(self.items - self.prototypes[self.owners], axis=-1) / (unit or np.nan)

    def outliers(self, among: Labels) -> Labels:
        """The farthest item of each class that has any `among` these."""
        order = among[np.argsort(-self.distances()[among], kind="stable")]
        return order[np.unique(self.owners[order], return_index=True)[1]]


def _project(spaces: dict[str, _Space], shown: int) -> dict[str, _Space]:
    """The first `shown` classes of every space in one plane. Other classes' items are NaN, which is not drawn."""
    owners = spaces["before"].owners
    kept = np.concatenate([owners < shown, np.ones(shown, bool)] * len(spaces))
    points = np.concatenate([part for space in spaces.values() for part in (space.items, space.prototypes[:shown])])
    plane = np.full((len(points), 2), np.nan)
    plane[kept] = _tsne(points[kept])
    parts = zip(spaces, np.split(plane, len(spaces)), strict=True)
    return {name: _Space(part[:-shown], part[-shown:], owners) for name, part in parts}


def _tsne(points: Points) -> Float[np.ndarray, "points 2"]:
    from sklearn.manifold import TSNE

    # t-SNE would part equal points, such as a lone support and its mean, and so show a move where there is none.
    distinct, places = np.unique(points, axis=0, return_inverse=True)
    if len(distinct) < 4:
        return np.eye(3, 2)[places.ravel()]
    method = "exact" if len(distinct) <= MOST_EXACT else "barnes_hut"
    tsne = TSNE(perplexity=min(100, (len(distinct) - 1) / 3), max_iter=500, method=method, random_state=0)
    return tsne.fit_transform(distinct)[places.ravel()]


def _prototype_panel(axes: Axes, before: _Space, after: _Space) -> None:
    for i, (start, end) in enumerate(zip(before.prototypes, after.prototypes, strict=True)):
        _mark(axes, before.items[before.owners == i], i, INSTANCE, filled=False)
        _mark(axes, start, i, PROTOTYPE, filled=False)
        _mark(axes, end, i, PROTOTYPE, filled=True)
        arrow = {"arrowstyle": "-|>", "color": "black", "linewidth": 0.7, "mutation_scale": 6, "shrinkA": 0}
        axes.annotate("", end, start, arrowprops=arrow | {"shrinkB": 0}, zorder=20)


def _outlier_panel(axes: Axes, before: _Space, after: _Space, outliers: Labels) -> None:
    for space, filled in ((before, False), (after, True)):
        for i, prototype in enumerate(space.prototypes):
            _mark(axes, space.items[space.owners == i], i, INSTANCE, filled)
            _mark(axes, prototype, i, PROTOTYPE, filled)
        for item, i in zip(space.items[outliers], space.owners[outliers], strict=True):
            ends = np.stack([item, space.prototypes[i]])
            axes.plot(*ends.T, color=COLOURS[i], linewidth=1.1, linestyle="-" if filled else (0, (2, 1)), zorder=4)
            _mark(axes, item, i, OUTLIER, filled)


def _mark(axes: Axes, points: Points, label: int, size: float, filled: bool) -> None:
    faint = size == INSTANCE
    style = _style(COLOURS[label], MARKERS[label], size, filled)
    axes.plot(*np.atleast_2d(points).T, **style, alpha=0.6 if faint else 1, zorder=size + (not filled))


def _style(colour: str, marker: str, size: float, filled: bool) -> dict[str, Any]:
    """An outline is larger than a filled marker, so that both show where a point has not moved."""
    style = {"linestyle": "", "marker": marker, "color": colour}
    if filled:
        return style | {"markersize": 0.8 * size, "markeredgewidth": 0}
    return style | {"markersize": 1.15 * size, "markeredgewidth": 0.3 + size / 12, "fillstyle": "none"}


def _change(what: str, before: _Space, after: _Space, items: Labels) -> str:
    if not len(items):
        return ""
    return f"{what}: {before.distances()[items].mean():.2f} before, {after.distances()[items].mean():.2f} after"


def _label(axes: Axes, title: str, change: str) -> None:
    axes.set_title(legible(title), **literal(title, LARGE))
    axes.set(xticks=[], yticks=[])
    axes.margins(0.07)
    tidy(axes, change)


def _class_legend(page: Figure, classes: Sequence[Hashable]) -> None:
    """The classes, and in grey what a marker's size and fill mean."""
    keys = {"": (0, True), "image": (INSTANCE, False), "prototype": (PROTOTYPE, False)}
    keys |= {"before": (OUTLIER, False), "after": (OUTLIER, True)}
    handles = [Line2D([], [], **_style(COLOURS[i], MARKERS[i], PROTOTYPE, True)) for i in range(len(classes))]
    handles += [Line2D([], [], **_style(GREY, "o", *key)) for key in keys.values()]
    names = [shorten(name, 1.0, SMALL) for name in classes] + list(keys)
    # A legend drops labels that start with an underscore, so the names go in afterwards.
    legend = page.legend(handles, ["?"] * len(names), loc="outside right center", frameon=False, fontsize=SMALL)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, **literal(name, SMALL))
