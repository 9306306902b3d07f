"""Parts that any provider may use: rate limits, a cache, HTTP requests and cloud-init's user data."""
