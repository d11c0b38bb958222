"""Jobs and loaders on Ray, and the exchange of rows with Ray Data."""
