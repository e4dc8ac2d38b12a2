# Runs beside llama.cpp's `source` folder. WHEEL is the folder of llama-cpp-python's libraries.

INCLUDES := . $(addprefix source/,include common ggml/include vendor tools/mtmd)
FLAGS := -std=c++17 -O2 -DNDEBUG -pthread -w $(SWITCHES) $(addprefix -I,$(INCLUDES))
LIBRARIES := -lllama-common -lllama -lggml -lggml-base
SSL := $(if $(findstring OPENSSL,$(SWITCHES)),-lssl -lcrypto)
objects = $(patsubst %.cpp,%.o,$(wildcard source/tools/$(1)/*.cpp))

# Outputs take their names last, so that a killed build leaves nothing that looks finished.
llama-server: $(call objects,server)
	$(CXX) -pthread $^ -L"$$WHEEL" -lmtmd $(LIBRARIES) $(SSL) -o $@.partial
	mv $@.partial $@

llama-batched-bench: $(call objects,batched-bench)
	$(CXX) -pthread $^ -L"$$WHEEL" $(LIBRARIES) -o $@.partial
	mv $@.partial $@

%.o: %.cpp
	$(CXX) $(FLAGS) -c $< -o $@.partial
	mv $@.partial $@
