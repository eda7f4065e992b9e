"""The broker as a process, and thin wrappers that let a test drive real clients step by step."""

from .amqp import Amqp
from .broker import BINARY, PROJECT, Broker, lanemq, preloading
from .mqtt import Mqtt
from .tcp import Tcp
from .waiting import PATIENCE, until

__all__ = ["BINARY", "PATIENCE", "PROJECT", "Amqp", "Broker", "Mqtt", "Tcp", "lanemq", "preloading", "until"]
