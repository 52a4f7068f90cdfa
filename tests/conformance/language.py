"""Experts, gates and positions, as ONNX Runtime GenAI's model builder writes them."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from case import Case
from contrib import angles, microsoft
from networks import codes, scales, small
from oracle import ints, noise, rng

EXPERTS, HIDDEN, INNER, TOKENS = 4, 32, 64, 6
GPT_OSS = {
    "activation_type": "swiglu",
    "swiglu_fusion": 1,
    "activation_alpha": 1.702,
    "activation_beta": 1.0,
    "swiglu_limit": 0.5,
    "normalize_routing_weights": 1,
}


def answer(case: Case) -> list[np.ndarray]:
    return list(case.expected.values())


def float_experts() -> Iterator[Case]:
    x, logits = small(2, 3, 8), noise(TOKENS, EXPERTS)
    up, down = [small(EXPERTS, 6, 8), small(EXPERTS, 6)], [small(EXPERTS, 8, 6), small(EXPERTS, 8)]
    for k, activation in enumerate(["relu", "gelu", "silu", "identity"], 1):
        yield microsoft("MoE", x, logits, *up, *down, k=k, activation_type=activation, normalize_routing_weights=k % 2)
    yield microsoft("MoE", x.reshape(-1, 8), np.round(logits / 4), up[0], None, down[0], k=2)
    both = small(EXPERTS, 12, 8)
    interleaved = microsoft("MoE", x, logits, both, None, *down, k=2, **GPT_OSS)
    yield interleaved

    # ONNX Runtime's CPU lacks the other layouts of the same weights.
    gate, linear, same = both[:, ::2], both[:, 1::2], {"k": 2, "gives": answer(interleaved)}
    halves = np.concatenate([gate, linear], 1)
    yield microsoft("MoE", x, logits, halves, None, *down, **same, **GPT_OSS | {"swiglu_fusion": 2})
    yield microsoft("MoE", x, logits, gate, None, *down, linear, **same, **GPT_OSS | {"swiglu_fusion": 0})
    plain = microsoft("MoE", x, logits, both, None, *down, k=2, activation_type="swiglu", swiglu_fusion=1)
    yield microsoft("MoE", x, logits, gate, None, *down, linear, k=2, activation_type="silu", gives=answer(plain))

    # And these activations. With every expert alike, the routing makes no difference.
    alike = [np.repeat(both[:1], EXPERTS, 0), None, np.repeat(down[0][:1], EXPERTS, 0)]
    g, u = x @ gate[0].T, x @ linear[0].T
    geglu = g / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (g + 0.044715 * g**3))) * u
    late = np.minimum(g / (1 + np.exp(-1.702 * g)), 0.5) * (np.clip(u, -0.5, 0.5) + 1)
    for hidden, settings in [(geglu, {"activation_type": "geglu"}), (late, {"swiglu_limit_after_activation": 1})]:
        yield microsoft("MoE", x, logits, *alike, k=2, **GPT_OSS | settings, gives=[hidden @ down[0][0].T])
    squared = {"activation_type": "relu2", "gives": [np.maximum(g, 0) ** 2 @ down[0][0].T]}
    yield microsoft("MoE", x, logits, alike[0][:, ::2], *alike[1:], normalize_routing_weights=1, **squared)


def quantized_experts() -> Iterator[Case]:
    x, logits = small(1, TOKENS, HIDDEN), noise(TOKENS, EXPERTS)

    def case(bits: int, block: int, has_zeros: bool, shares: np.ndarray | None = None, **settings: object) -> Case:
        layers, zeros = [], []
        for columns, depth in [(2 * INNER, HIDDEN), (HIDDEN, INNER)]:
            table = (EXPERTS, columns, depth // block) if block else (EXPERTS, columns)
            weights = codes(np.uint8, EXPERTS, columns, depth * bits // 8)
            layers += [weights, scales(*table) * 16 / 2**bits, small(EXPERTS, columns)]
            zeros.append(codes(np.uint8, *table[:-1], -(-table[-1] * bits // 8)) if has_zeros else None)
        settings = GPT_OSS | {"k": 2, "expert_weight_bits": bits, "block_size": block or None} | settings
        if bits == 8 and block:
            # ONNX Runtime would round the inputs to bytes, so the answer is that of the decoded weights.
            decoded = []
            for (weights, factors, bias), zero in zip([layers[:3], layers[3:]], zeros, strict=True):
                middle = 128 if zero is None else zero.repeat(block, -1)
                decoded += [(weights.astype(np.float32) - middle) * factors.repeat(block, -1), bias]
            settings["gives"] = answer(microsoft("MoE", x, logits, *decoded, k=2, **GPT_OSS))
        return microsoft("QMoE", x, logits, *layers, None, None, None, *zeros, None, shares, **settings)

    for bits, block, has_zeros in product([4, 8], [0, 32], [False, True]):
        yield case(bits, block, has_zeros)
    yield case(2, 16, False)
    yield case(4, 16, True, normalize_routing_weights=0)
    for normalizes in [0, 1]:
        yield case(4, 32, False, abs(small(TOKENS, EXPERTS)), normalize_routing_weights=normalizes)


def gates() -> Iterator[Case]:
    yield microsoft("LinearAttentionGate", noise(2, 3, 4) * 20, noise(4), -abs(noise(4)), noise(2, 3, 4), outputs=2)
    yield microsoft("LinearAttentionGate", noise(2, 3, 4), noise(4), -abs(noise(4)))
    yield microsoft("GatedRMSNorm", noise(2, 3, 12), noise(4), noise(2, 3, 12))
    yield microsoft("GatedRMSNorm", noise(3, 5), noise(5), noise(3, 5), activation="sigmoid", epsilon=0.5)
    halves = [value.astype(np.float16) for value in (noise(2, 8) * 200, small(4), noise(2, 8))]
    yield microsoft("GatedRMSNorm", *halves)
    yield microsoft("GatedAdd", noise(2, 3, 4), noise(2, 3, 4), noise(2, 3, 1))


def recurrences() -> Iterator[Case]:
    # Query, key and value heads.
    for (queries, keys, heads), decays in product([(2, 2, 4), (4, 1, 2), (1, 2, 2)], [1, 3]):
        sequences = [small(2, 5, queries * 3), small(2, 5, keys * 3), small(2, 5, heads * 6)]
        rest = [small(2, heads, 3, 6), -abs(small(2, 5, heads * decays)), small(2, 5, heads if decays == 1 else 1)]
        yield microsoft("LinearAttention", *sequences, *rest, q_num_heads=queries, kv_num_heads=heads, outputs=2)
    weights = [small(6, 1, 3), noise(6)]
    yield microsoft("CausalConvWithState", noise(2, 6, 1), *weights, noise(2, 6, 2), state_window=0, outputs=2)
    yield microsoft("CausalConvWithState", noise(2, 5, 6), *weights, channels_last=1, outputs=2)
    last = {"channels_last": 1, "dilation": 2, "activation": "silu", "outputs": 2}
    yield microsoft("CausalConvWithState", noise(2, 5, 2, 3), *weights, noise(2, 4, 2, 3), **last)


def multimodal_rotary() -> Iterator[Case]:
    places = ints(rng.integers(0, 24, (3, 2, 3)))
    for layout, interleaved in product([0, 1], repeat=2):
        settings = {"mrope_layout": layout, "interleaved": interleaved, "num_heads": 2}
        yield microsoft("MRotaryEmbedding", noise(2, 3, 32), places, *angles(8), mrope_section=[4, 3, 1], **settings)
        partial = {"rotary_embedding_dim": 10, "mrope_section": [3, 0, 2], "scale": 0.5}
        yield microsoft("MRotaryEmbedding", noise(2, 2, 3, 12), places, *angles(5), **partial, **settings)


GROUPS = [float_experts, quantized_experts, gates, recurrences, multimodal_rotary]
