package com.example.freight;

import java.util.List;

public class Shipment {
  public int id;
  public String country;
  public List<Parcel> parcels;

  public static class Parcel {
    public int grams;
    public int[] millimetres;
  }
}
