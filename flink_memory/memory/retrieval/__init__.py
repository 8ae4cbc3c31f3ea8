"""From a query to memories."""
