"""One canonical call for every target, and the codecs that translate it."""

from .inputs import Inputs, Stream
from .masks import Port, Slot
from .subject import Lengths, Misshapen, Refused, Subject

__all__ = ["Inputs", "Lengths", "Misshapen", "Port", "Refused", "Slot", "Stream", "Subject"]
