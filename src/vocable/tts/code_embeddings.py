"""First weights for a model from scratch, in which codes that sound alike lie together.

From random weights, most of a short run goes to finding that out for each code.
"""

import torch

from vocable.errors import UserError
from vocable.speech.codecs.base import Codec

TEXT_STD = 0.5
"""Of the text's embeddings, so that they weigh as much as a frame's."""
_EMBEDDING_STD = 0.6
"""Large, or the noise of the first steps would wash it out."""
_HEAD_STD = 0.1


class CodeEmbeddings:
    """The codec's vectors along their principal axes. Each method gives [codebooks, size, width]."""

    def __init__(self, codec: Codec) -> None:
        vectors = codec.code_vectors()
        if vectors is None:
            raise UserError(f"model.init_from_codec needs the builtin codec, not {codec.name}. Set it to false.")
        balanced = vectors / vectors.std((1, 2), keepdim=True).clamp(min=1e-6)
        self._vectors = vectors @ torch.linalg.svd(balanced.flatten(0, 1), full_matrices=False).Vh.T

    def _turned(self, width: int) -> torch.Tensor:
        """Turned at random, so that no channel is larger than the others."""
        kept = self._vectors[..., :width]
        return kept @ torch.nn.init.orthogonal_(torch.empty(kept.shape[2], width))

    def inputs(self, width: int) -> torch.Tensor:
        """A frame's codes add up to its sound, as they do in the codec."""
        vectors = self._turned(width)
        return vectors * (_EMBEDDING_STD / vectors[0].std().clamp(min=1e-6))

    def heads(self, width: int) -> torch.Tensor:
        vectors = self._turned(width)
        return vectors * (_HEAD_STD / vectors.std((1, 2), keepdim=True).clamp(min=1e-6))
