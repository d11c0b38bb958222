"""All that talks to another library. Each library is imported only on first use."""
