"""What lies round the parts: the region in view, the belt and what stands out from it, the camera and the light."""
