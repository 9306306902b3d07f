"""Steps that send the scheduler, the providers and the site's programs what the state now calls for."""
