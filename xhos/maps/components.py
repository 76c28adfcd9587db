"""Names that ``xhos.maps.shear`` and ``xhos.maps.geometry.shears`` define."""

from xhos.maps.geometry.shears import COMPONENTS, signs
from xhos.maps.shear import shear_maps

__all__ = ["COMPONENTS", "shear_maps", "signs"]
