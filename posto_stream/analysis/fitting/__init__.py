"""From a recording to a model: ready kinematic forms, or the noise of the user's own equations."""
