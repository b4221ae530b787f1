"""Draws a result on its frame, for the window, the video and stills."""

from lastream.outputs.overlay.canvas import Overlay, draw_still

__all__ = ["Overlay", "draw_still"]
