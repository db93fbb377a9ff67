"""Job files at work: carried out here, or sent through the Ray Jobs API."""
