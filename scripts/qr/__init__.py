"""The demo's QR-code detector: its generated scenes and its network."""
