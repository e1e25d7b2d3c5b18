"""The outside world, each part behind a small protocol: model servers, hosts, engines and video."""
