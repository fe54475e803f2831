"""How far back each layer's attention sees. 0 is the whole text."""

from typing import Any

from samebits.models.config import Config

_KINDS = {"full_attention": False, "sliding_attention": True}


def read_windows(config: Config, slides: list[bool], is_on: bool = True, by_layer: bool = True) -> list[int]:
    """`slides` says for each layer whether it has the window, unless `layer_types` does, in a family `by_layer`."""
    given = config.unchecked("sliding_window") if is_on else None
    # Mistral's own files may give a list, which repeats.
    sizes: list[Any] = given if isinstance(given, list) and given else [given]
    if any(size is not None and (type(size) is not int or size < 1) for size in sizes):
        config.reject("sliding_window", "must be a positive whole number or null, or a list of them")
    windows = [sizes[layer % len(sizes)] or 0 for layer in range(len(slides))]
    usual = [window * has_it for window, has_it in zip(windows, slides, strict=True)]
    if not config.has("layer_types"):
        return usual
    kinds = config.unchecked("layer_types")
    if not isinstance(kinds, list) or len(kinds) != len(slides) or any(kind not in list(_KINDS) for kind in kinds):
        config.reject("layer_types", f"must be {' or '.join(_KINDS)} for each of the {len(slides)} layers")
    if any(_KINDS[kind] and not window for kind, window in zip(kinds, windows, strict=True)):
        config.reject("layer_types", "has a sliding layer, but no sliding_window is in use")
    chosen = [window * _KINDS[kind] for window, kind in zip(windows, kinds, strict=True)]
    if not by_layer and chosen != usual:
        config.reject("layer_types", "is not supported for this model_type")
    return chosen


def refuse_windows(config: Config, layers: int, context: int) -> list[int]:
    """For families in which every layer attends to the whole context."""
    is_on = bool(config.unchecked("sliding_window")) and config.flag("use_sliding_window", True)
    if is_on and config.integer("sliding_window", most=1 << 62) < context:
        config.reject("sliding_window", "is not supported for this model_type")
    return read_windows(config, [False] * layers, is_on, by_layer=False)
