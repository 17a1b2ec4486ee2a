"""LangChain does retrieval and chat against one port, through OpenAI's API and through Ollama's."""

from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnablePassthrough
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_ollama import ChatOllama, OllamaEmbeddings
from langchain_openai import ChatOpenAI, OpenAIEmbeddings
from rig import SCRIPTED, SMALL, ServerCase

from formats import MODELS

NOTES = ["The crane nests in May.", "Herons eat fish.", "A swift sleeps in flight."]


class LangChain(ServerCase):
    def setUp(self):
        folder = self.new_folder()
        models = folder / "tiny", MODELS / "pooled/mean"
        self.server = self.started([SCRIPTED, folder, "serve", *models, *SMALL], folder)

    def assert_answers_from_notes(self, embeddings, chat):
        """A random embedder knows no meanings, so the question is a note's own text."""
        retriever = InMemoryVectorStore.from_texts(NOTES, embeddings).as_retriever(search_kwargs={"k": 1})
        inputs = {
            "note": retriever | (lambda found: found[0].page_content),
            "question": RunnablePassthrough(),
        }
        chain = inputs | ChatPromptTemplate.from_template("[{note}] {question}") | chat | StrOutputParser()
        for note in NOTES:
            self.server.script("So it is.", cue=f"[{note}]")
            self.assertEqual("".join(chain.stream(note)), "So it is.")

    def test_openais_api(self):
        server = {"base_url": self.server.url + "/v1", "api_key": "none", "max_retries": 0}
        embeddings = OpenAIEmbeddings(model="mean", check_embedding_ctx_length=False, **server)
        self.assert_answers_from_notes(embeddings, ChatOpenAI(model="tiny", **server))

    def test_ollamas_api(self):
        server = {"base_url": self.server.url, "validate_model_on_init": True}
        self.assert_answers_from_notes(
            OllamaEmbeddings(model="mean", **server), ChatOllama(model="tiny", **server)
        )
