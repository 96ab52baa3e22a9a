"""`tensorweld serve`: a model behind the Open Inference Protocol.

One process speaks HTTP, checks requests and joins them into batches. Ray Serve places the replicas, routes batches to
them and replaces those that die. A call through Ray costs more than a small model does, so it is paid once a batch.
"""
