"""DINOv2's patch tokens as features. PyTorch is imported only when a view is described."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import numpy as np
lazy import cv2
lazy import torch

from viewtrace.backbones.imagenet import IMAGENET_DEVIATION, IMAGENET_MEAN
from viewtrace.runtime.errors import InputError, create_missing_extra_error
from viewtrace.runtime.parallel import get_thread_count

HUB_MODEL = "facebook/dinov2-small"
GRID_SIDE = 16  # patches
_TOKEN_NORMS = np.array([2, 2, 1], np.float32)  # of the tokens by depth: early ones differ less between views
_MIN_COVERAGE = 0.02
_BLACK_LEVEL, _MID_GREY, _MAX_GAIN = 16, 128, 6  # A cut-out's black is lifted to about 16.
_lock = threading.Lock()
# Threads share one network, so each passes its mask to the forward hook through its own context.
_token_mask: ContextVar[np.ndarray] = ContextVar("token_mask")


def describe_with_dinov2(view: np.ndarray, source: str = HUB_MODEL) -> np.ndarray:
    """For each node, its patch's tokens at half, three quarters and full depth, and the class token.

    Patches off the object never enter the transformer, so the background costs no time and has no effect.

    Args:
        view: uint8 RGBA, square. It is resized to GRID_SIDE patches.
        source: a directory that `save_pretrained` wrote, or a name on the model hub.
    """
    alpha = view[..., 3].astype(np.float32) / 255
    patch_mask = cv2.resize(alpha, (GRID_SIDE, GRID_SIDE), interpolation=cv2.INTER_AREA) > _MIN_COVERAGE
    tokens = _compute_tokens(source, _brighten_view(view), patch_mask)
    tokens *= _TOKEN_NORMS[:, None] / np.linalg.norm(tokens, axis=2, keepdims=True)
    grid = np.zeros((*patch_mask.shape, 4, tokens.shape[2]), np.float32)
    grid[patch_mask, :3], grid[patch_mask, 3] = tokens[1:], tokens[0, -1]
    return grid.reshape(*patch_mask.shape, -1)


def _brighten_view(view: np.ndarray) -> np.ndarray:
    """Raise a dim object's highlights to mid-grey: DINOv2's tokens barely separate nearly black objects."""
    levels = view[..., :3].max(axis=2)[view[..., 3] > 250]
    if not len(levels) or (top := np.percentile(levels, 98)) >= _MID_GREY:
        return view
    gain, black = (
        min(_MAX_GAIN, (_MID_GREY - _BLACK_LEVEL) / max(top - _BLACK_LEVEL, 1)),
        view[..., 3:] / 255 * _BLACK_LEVEL,
    )
    return ((view[..., :3] - black) * gain + black).clip(0, 255).astype(np.uint8)


def _compute_tokens(source: str, view: np.ndarray, patch_mask: np.ndarray) -> np.ndarray:
    """(1 + patches in `patch_mask`, depths, width); the class token comes first."""
    with _lock:
        network = _load_network(source)
    size = [count * network.config.patch_size for count in patch_mask.shape]
    with _limit_torch_threads(), torch.inference_mode(), _token_mask.set(np.append(True, patch_mask)):
        pixels = torch.from_numpy((view[None, ..., :3] - IMAGENET_MEAN) / IMAGENET_DEVIATION)
        pixels = pixels.to(network.device).permute(0, 3, 1, 2)
        resized = torch.nn.functional.interpolate(pixels, size, mode="bicubic")
        output = network(resized, output_hidden_states=True)
        early = (
            output.hidden_states[network.config.num_hidden_layers * quarters // 4] for quarters in (2, 3)
        )
        centred = (state - state.mean(2, keepdim=True) for state in early)
        return torch.stack([*centred, output.last_hidden_state], 2)[0].cpu().numpy()


def _drop_masked_tokens(_module: Any, _inputs: Any, embeddings: Any) -> Any:
    """A forward hook. `attention_mask` would also hide these tokens, but still compute them."""
    return embeddings[:, torch.from_numpy(_token_mask.get())]


_saved_thread_counts: list[int] = []  # PyTorch's thread count, once for each call that has changed it


@contextmanager
def _limit_torch_threads() -> Iterator[None]:
    """Limit PyTorch to this thread's thread count. Its setting is also the default for new threads."""
    with _lock:
        _saved_thread_counts.append(
            _saved_thread_counts[0] if _saved_thread_counts else torch.get_num_threads()
        )
        torch.get_num_threads()  # A thread's first call would overwrite what is set next.
        torch.set_num_threads(get_thread_count(None))
    try:
        yield
    finally:
        with _lock:
            torch.set_num_threads(_saved_thread_counts.pop())


@cache
def _load_network(source: str) -> Any:
    try:
        device = torch.accelerator.current_accelerator(check_available=True) or "cpu"
        from transformers import AutoConfig, Dinov2Model
    except ImportError as error:
        raise create_missing_extra_error("DINOv2", "backbone") from error

    try:
        config = AutoConfig.from_pretrained(source, trust_remote_code=False)
        if config.model_type != "dinov2":
            raise InputError(f"it holds a model of the type {config.model_type!r}, not DINOv2")
        network = Dinov2Model.from_pretrained(
            source, config=config, use_safetensors=True, dtype=torch.float32
        )
    except Exception as error:  # The hub and the loaders raise errors of many classes, on several lines.
        raise InputError(f"{source}: {' '.join(str(error).split())}") from error
    network.get_submodule("embeddings").register_forward_hook(_drop_masked_tokens)
    return network.to(device).eval()
