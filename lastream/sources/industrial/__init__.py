"""GigE Vision and USB3 Vision cameras. An SDK is imported only when its kind of camera is asked for."""
