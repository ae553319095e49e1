"""State that workers share: pub/sub messages, small records and rate-limit buckets."""
