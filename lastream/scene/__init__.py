"""Everything in view that is not a part: the region, the belt, foreign objects on it, the camera and the light."""
