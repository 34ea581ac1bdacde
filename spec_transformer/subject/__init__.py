"""One canonical call for every target, and the codecs that translate it."""

from .inputs import Inputs, Stream
from .masks import Port, Slot
from .refusals import Misshapen, Refused
from .subject import Call, Lengths, Subject

__all__ = ["Call", "Inputs", "Lengths", "Misshapen", "Port", "Refused", "Slot", "Stream", "Subject"]
