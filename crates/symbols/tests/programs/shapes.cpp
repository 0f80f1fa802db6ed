namespace shapes {
struct Box {
    int width, height;
    int area() const { return width * height; }
};

__attribute__((noipa)) int measure(const Box &box) { return box.area() + 1; }
__attribute__((noipa)) int measure(int side) { return side * side; }
}

int main(int argc, char **) { return shapes::measure(shapes::Box{argc, 2}) + shapes::measure(argc); }
