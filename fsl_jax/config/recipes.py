"""The recipes: pre-training by budget, then meta-training by family of methods and budget.

Each takes a config that already names its data, backbone, method, shots and budget.
"""

from ml_collections import ConfigDict

from fsl_jax.backbones import VisionTransformer, backbone_class
from fsl_jax.config.architectures import Architecture
from fsl_jax.methods import DPGN, EGNN, METHODS
from fsl_jax.methods.graphs import DenseGraphMethod

WEIGHT_DECAY = 5e-4
DISTANCE_PRIOR = 8.0
# Under `budget=long`, by data and shots, where the default is not the best on validation classes.
LONG_TEMPERATURES = {("mini_imagenet", 1): 56.0, ("mini_imagenet", 5): 16.0, ("cifar_fs", 1): 256.0}
# A transformer's learning rate as a multiple of the method's, by `backbone.tune`.
TUNING_RATES = {"all": 0.1, "norms": 1.0, "lora": 1.0}


def family(method: str) -> str:
    """Methods of one family share their meta-training: `prototypes`, `edges`, `dpgn` or `untrained`."""
    if issubclass(METHODS[method], DenseGraphMethod):
        return "dpgn" if method == "dpgn" else "edges"
    # ProtoNet and the cosine classifier have no weights, but their episodes fine-tune the backbone.
    return "prototypes" if METHODS[method].has_weights or method in ("protonet", "cosine") else "untrained"


def is_frozen(config: ConfigDict) -> bool:
    """Whether the backbone comes with its weights, which only `backbone.tune` trains."""
    return getattr(backbone_class(config.backbone.name), "frozen", False)


def from_scratch(config: ConfigDict) -> bool:
    """Whether the backbone learns on episodes alone, as in the papers of EGNN and DPGN."""
    return config.budget == "paper" and family(config.method.name) in ("edges", "dpgn") and not is_frozen(config)


def paper_pretraining(config: ConfigDict, steps: int) -> None:
    """FEAT's, the field's usual starting point: the backbone classifies all training classes."""
    config.pretrain.update(steps=steps, batch_size=128, weight_decay=WEIGHT_DECAY, schedule="cosine")
    pretraining_optimiser(config)


def pretraining_optimiser(config: ConfigDict) -> None:
    conv4 = config.backbone.name == "conv4"
    config.pretrain.update(optimiser="adam" if conv4 else "sgd", learning_rate=1e-3 if conv4 else 0.1)


def short_pretraining(config: ConfigDict, steps: int, weight_decay: float = WEIGHT_DECAY) -> None:
    """Every budget but `paper`: one short cycle, in which photos are smaller for nine tenths of the steps."""
    pretrain = config.pretrain
    pretrain.schedule, config.validation.rounds = "one_cycle", 3
    if pretrain.augment.min_area < 1:
        pretrain.augment.min_area = 0.25
        # Only global pooling gives as many features at both sizes.
        pretrain.small_fraction = 0.9 if hasattr(backbone_class(config.backbone.name), "pooling") else 0.0
    match config.budget, config.backbone.name, config.data.name:
        case "best", "conv4", "mini_imagenet":
            # Smaller images allow twice the epochs, and four pools halve 64 pixels without dropping a row.
            config.data.update(image_size=64, store_size=72)
            config.backbone.pooling = "centred"
            pretrain.update(steps=48_000, batch_size=32, optimiser="sgd", learning_rate=0.03, weight_decay=weight_decay)
            pretrain.update(pooling="mean", augment={"min_area": 0.35})
        case "long", "conv4", "mini_imagenet":
            config.data.update(image_size=72, store_size=72)  # The scaled views do better on the whole image.
            config.backbone.update(pooling="centred", append_early=1.2)
            pretrain.update(steps=30_000, batch_size=64, optimiser="muon", learning_rate=4e-3, weight_decay=0.05)
            pretrain.update(pooling="mean", augment={"min_area": 0.35})
        case "long", "conv4", "cifar_fs":
            config.backbone.append_early = 1.5
            pretrain.update(steps=30_000, batch_size=64, optimiser="muon", learning_rate=4e-3, weight_decay=0.1)
            pretrain.update(cosine_scale=8.0, early_weight=0.5)
        case "long", "conv4", _:
            pretrain.update(steps=2 * steps, batch_size=64, optimiser="muon", learning_rate=4e-3, weight_decay=0.05)
        case _:
            pretrain.update(steps=steps, batch_size=64, optimiser="sgd", learning_rate=0.05, weight_decay=weight_decay)


def meta_training(config: ConfigDict) -> None:
    """The method's hyper-parameters, its training on episodes, and the views that features are averaged over."""
    # A frozen backbone has no paper's recipe, so the method trains briefly on its cached features.
    budget = "cpu" if config.budget == "paper" and is_frozen(config) else config.budget
    if family(config.method.name) == "prototypes":
        {"paper": _prototypes_paper, "cpu": _prototypes_cpu}.get(budget, _prototypes_best)(config)
    elif family(config.method.name) != "untrained":
        (_edges_paper if budget == "paper" else _edges_short)(config)
    if is_frozen(config):
        _frozen_backbone(config)
        if config.backbone.tune in TUNING_RATES:
            _through_transformer(config)
    elif budget in ("best", "long") and config.pretrain.augment.flip:  # Characters are not mirrored.
        if (budget, config.backbone.name, config.data.name) == ("long", "conv4", "mini_imagenet"):
            config.backbone.views = "scaled"
        else:  # A shift's black border only suits a backbone that trained with one.
            config.backbone.views = "shifted" if config.pretrain.augment.shift else "mirrored"


def protocol(config: ConfigDict, name: str) -> None:
    """For training and evaluation alike. As in Meta-Dataset, a step takes one variable episode, and a test 600."""
    config.episode.protocol = config.eval.protocol = name
    if name == "variable":
        config.episode.outliers = 0.0
        config.train.update(frozen_episodes=1, episodes=1, pool_classes=0)
        config.validation.episodes, config.eval.episodes = 200, 600


def _prototypes_paper(config: ConfigDict) -> None:
    """HGNN's paper gives no schedule, so this is FEAT's: 1,000 steps on frozen features, 20,000 with the backbone."""
    config.method.distance_prior = DISTANCE_PRIOR
    config.train.update(steps=21_000, frozen_fraction=1_000 / 21_000)
    config.train.update(backbone_rate=0.1, schedule="step", decay_factor=0.5)
    prototypes_optimiser(config)


def prototypes_optimiser(config: ConfigDict) -> None:
    if config.backbone.name == "conv4":
        config.train.update(optimiser="adam", learning_rate=1e-3, decay_every=2_000, weight_decay=0.0)
    else:
        config.train.update(optimiser="sgd", learning_rate=2e-3, decay_every=4_000, weight_decay=5e-4)


def _prototypes_cpu(config: ConfigDict) -> None:
    """3,000 steps on cached features, then, where images are small enough, fine-tuning on pooled episodes."""
    config.method.distance_prior = DISTANCE_PRIOR
    _steps(config, 3_000, fine_tuning=True)
    config.train.update(episodes=16, pool_classes=16, learning_rate=3e-4)


def _prototypes_best(config: ConfigDict) -> None:
    """`best` and `long`: prototypes that resist outliers and, on a benchmark, harder episodes in training."""
    data, shots = config.data.name, config.episode.shots
    long_conv4 = config.budget == "long" and config.backbone.name == "conv4"
    # This backbone fits the training classes so well that more or larger steps only overfit them.
    overfits = long_conv4 and data == "cifar_fs"
    config.method.distance_prior, config.train.learning_rate = DISTANCE_PRIOR, 3e-4
    if overfits:
        _steps(config, 500)
        config.train.frozen_learning_rate, config.validation.rounds = 2e-4, 1
    else:
        _steps(config, 3_000, fine_tuning=True, total=9_000 if data == "mini_imagenet" else None)
        config.method.update(trust=5.0, focus=2.0)
    if data == "mini_imagenet":
        config.method.consistency_weight = 0.0
    if long_conv4 and config.method.name in ("hgnn", "ignn", "pgnn"):
        config.method.temperature = LONG_TEMPERATURES.get((data, shots))
    if data in ("folder", "glyphs", "colour_glyphs", "features"):
        config.train.update(episodes=16, pool_classes=16)
    else:
        config.eval.update(ways=config.episode.ways, queries=config.episode.queries, outliers=0.0)
        # Validation uses the training episodes' shape too, and mini-ImageNet and CIFAR-FS have 16 classes for it.
        config.episode.update(ways=16, queries=5, outliers=0.1 if shots > 2 and not overfits else 0.0)
        config.train.update(frozen_episodes=2 if shots == 1 else 1, episodes=8 if shots == 1 else 4, pool_classes=32)
        config.validation.episodes = 300


def _edges_paper(config: ConfigDict) -> None:
    """From scratch, as in the ATRM paper. Where it is silent, as in EGNN's and DPGN's code."""
    tiered, dpgn = config.data.name == "tiered_imagenet", config.method.name == "dpgn"
    config.episode.queries, config.method.dropout = 1, EGNN.dropout
    config.train.update(steps=200_000 if tiered else 100_000, episodes=25 if dpgn else 40)
    config.train.update(optimiser="adam", learning_rate=1e-3, weight_decay=1e-5)
    config.train.update(schedule="step", decay_every=15_000, decay_factor=0.1)
    if config.pretrain.augment.flip:
        config.train.augment.update(shift=4 / config.data.image_size, flip=True, jitter=0.1)
    config.validation.update(rounds=50, episodes=2_000)
    if dpgn:
        dpgn_inputs(config)
        dpgn_losses(config)


def dpgn_inputs(config: ConfigDict) -> None:
    difference = "squared" if config.backbone.name.endswith("resnet12") else "absolute"
    config.method.update(difference=difference, projection=_projection(config, 128))


def dpgn_losses(config: ConfigDict) -> None:
    one_shot = config.episode.shots == 1
    config.method.distribution_weight = 0.0 if one_shot else DPGN.distribution_weight
    config.method.loss_layers = (1, 2, 6) if one_shot and config.data.name == "mini_imagenet" else ()


def _edges_short(config: ConfigDict) -> None:
    """Smaller graph networks, on the features of a pre-trained, frozen backbone."""
    method, train = config.method, config.train
    method.update(layers=3, layer_norm=True, distribution_weight=0.0, node_weight=0.0)
    if config.budget == "best" and method.transductive:
        # The network guides a soft k-means, and trains on many, unbalanced queries.
        method.update(width=24, dropout=EGNN.dropout, projection=_projection(config, 24), refine=5)
        config.episode.update(queries=5 if config.data.name == "folder" else 15, protocol="dirichlet")
        _steps(config, 1_000)
        train.frozen_episodes, config.eval.protocol = 2, "dirichlet"
        return
    config.episode.queries = 1
    method.update(initial_edges="similarity", one_query_per_class=True)
    if config.budget != "long" or method.name == "gnn":
        method.update(width=48, dropout=EGNN.dropout, projection=_projection(config, 128))
        _steps(config, 3_000)
        train.frozen_episodes = 20
        config.validation.early = True  # The network starts as a control, and may overfit within a few steps.
        return
    # The network only corrects its initial edges, so a narrow one with fewer steps does.
    method.update(width=24, dropout=0.0, projection=_projection(config, 32))
    train.frozen_episodes = max(20 // config.episode.shots, 1)
    if config.data.name == "cifar_fs" and config.backbone.name == "conv4":  # As for HGNN, more would overfit.
        _steps(config, 500)
        train.frozen_learning_rate, config.validation.rounds = 2e-4 if method.transductive else 5e-5, 1
    else:
        _steps(config, 1_500)
        config.validation.update(rounds=3, early=True)


def _projection(config: ConfigDict, width: int) -> int:
    """DPGN's paper works on 128 features, which the ATRM paper's backbones give already."""
    if config.method.name != "dpgn" or config.backbone.name in ("egnn_convnet", "dpgn_resnet12"):
        return 0
    return 128 if is_frozen(config) else width


def _steps(config: ConfigDict, cached: int, fine_tuning: bool = False, total: int | None = None) -> None:
    """Steps on cached features, and 400 more of `fine_tuning` if images are small. `total` scales both."""
    if not is_frozen(config):
        steps = cached + (400 if fine_tuning and config.data.image_size <= 32 else 0)
        config.train.update(steps=total or steps, frozen_fraction=cached / steps)


def _frozen_backbone(config: ConfigDict) -> None:
    """The steps under any budget, and a transformer's inputs."""
    learns = METHODS[config.method.name].has_weights
    config.train.update(steps=3_000 if learns else 0, frozen_fraction=1.0)
    if issubclass(backbone_class(config.backbone.name), VisionTransformer):
        view = Architecture.from_json(config.backbone.architecture).view
        # These two stay as `fsl_jax.load` gives the model, and embed no training image.
        config.backbone.standardise = config.method.name not in ("cosine", "protonet")
        config.data.placement = "stream"  # Each image is read once, so a copy on the device would gain nothing.
        if config.data.store_size:
            config.data.update(view)
        else:  # Sets of small images stay small in the cache: at 224 pixels, CIFAR-FS would fill 9 GB.
            config.data.update(enlarge_from=config.data.image_size, image_size=view["image_size"])


def _through_transformer(config: ConfigDict) -> None:
    """After the steps on frozen features, steps of about 80 images with the backbone."""
    train, episode = config.train, config.episode
    steps = train.steps + (100 if config.budget == "cpu" else 2_000)
    train.update(steps=steps, frozen_fraction=train.steps / steps, pool_classes=0)
    train.update(episodes=max(80 // (episode.ways * (episode.shots + episode.queries)), 1))
    train.update(optimiser="adam", learning_rate=1e-4, schedule="one_cycle", weight_decay=0.0)
    train.backbone_rate = TUNING_RATES[config.backbone.tune]
    config.data.placement = "auto"
