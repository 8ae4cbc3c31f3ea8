from tests.support.elastic import Server

SERVER = Server("opensearch", "opensearchpy")
missing, fresh = SERVER.missing, SERVER.fresh
