"""Record robot demonstrations so that every training step describes one physical instant."""

__version__ = "0.1.0"
