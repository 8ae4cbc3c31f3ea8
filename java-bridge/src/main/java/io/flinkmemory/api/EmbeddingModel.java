package io.flinkmemory.api;

import java.util.Collections;
import java.util.List;

/**
 * A declared embedding model, from {@link RunnerContext#getEmbeddingModel}. A call throws {@link ConfigException} if no
 * model has that name. The built-in models batch the calls of many keys together, and give vectors of length 1.
 */
public interface EmbeddingModel {
    /**
     * Embeds one text.
     *
     * @param text the text
     * @return its vector
     * @throws ModelException if the model fails
     */
    default float[] embed(String text) {
        return embed(Collections.singletonList(text)).get(0);
    }

    /**
     * Embeds several texts.
     *
     * @param texts the texts
     * @return one vector for each text, in their order
     * @throws ModelException if the model fails
     */
    List<float[]> embed(List<String> texts);
}
